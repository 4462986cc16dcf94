/* nvidia-smi lists processes through a private table of NVML's, and not by the public calls.
 *
 * The table's id, the places of the three lists and the size of an entry are those that NVIDIA's
 * mock NVML (k8s-test-infra, pkg/gpu/mocknvml) found in driver 580. None of that is promised, so a
 * list is changed only if it has the very pids that the public call gives. */
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "view.h"

enum { FIRST_KNOWN_BRANCH = 580, ENTRY_BYTES = 4128, MOST_PLACES = 1024, SPARE_ROOM = 8 };
enum { COMPUTE = 213, GRAPHICS, MPS_CLIENTS };

static const unsigned char known_id[16] = {0xc4, 0xfe, 0x3e, 0x6c, 0xc9, 0x8f, 0x6c, 0x4e,
                                           0xa3, 0x27, 0xee, 0x69, 0x6e, 0x12, 0xf7, 0xc4};

/* Every register that can hold an argument is passed on, in case a driver's call takes more. */
#define PARAMETERS nvmlDevice_t device, unsigned *count, void *out, void *a, void *b, void *c
#define ARGUMENTS device, count, out, a, b, c

/* A table's first word is its size in bytes. */
static const uintptr_t *_Atomic theirs;
static _Atomic uintptr_t ours[MOST_PLACES];

static bool agrees(list_function public, nvmlDevice_t device, const struct entries *entries) {
  unsigned count = entries->count + SPARE_ROOM;
  nvmlProcessInfo_t *listed = public ? calloc(count, sizeof *listed) : NULL;
  bool same = listed && !public(device, &count, listed) && count == entries->count;
  for (unsigned index = 0; same && index < count; index++) {
    const unsigned *pid = (unsigned *)((char *)entries->first + index * entries->size);
    same = false;
    for (unsigned at = 0; at < count; at++) same |= listed[at].pid == *pid;
  }
  free(listed);
  return same;
}

static nvmlReturn_t list_own(int place, list_function public, PARAMETERS) {
  nvmlReturn_t result = ((nvmlReturn_t (*)(PARAMETERS))theirs[place])(ARGUMENTS);
  struct view view;
  if (result != NVML_SUCCESS || view_driver_branch() < FIRST_KNOWN_BRANCH) return result;
  if (!count || !out || !view_open(device, &view)) return result;
  struct entries entries = {out, *count, ENTRY_BYTES, 0};
  if (!agrees(public, device, &entries)) return result;
  view_keep_own(&view, &entries);
  *count = entries.count;
  return result;
}

static nvmlReturn_t list_compute(PARAMETERS) {
  return list_own(COMPUTE, driver.nvmlDeviceGetComputeRunningProcesses_v3, ARGUMENTS);
}

static nvmlReturn_t list_graphics(PARAMETERS) {
  return list_own(GRAPHICS, driver.nvmlDeviceGetGraphicsRunningProcesses_v3, ARGUMENTS);
}

static nvmlReturn_t list_mps_clients(PARAMETERS) {
  return list_own(MPS_CLIENTS, driver.nvmlDeviceGetMPSComputeRunningProcesses_v3, ARGUMENTS);
}

static uintptr_t word_at(const uintptr_t *table, size_t place) {
  if (!table[place]) return 0;
  return place == COMPUTE       ? (uintptr_t)list_compute
         : place == GRAPHICS    ? (uintptr_t)list_graphics
         : place == MPS_CLIENTS ? (uintptr_t)list_mps_clients
                                : table[place];
}

nvmlReturn_t smi_table_get(const void **out, const void *id) {
  nvmlReturn_t result = driver.nvmlInternalGetExportTable(out, id);
  if (result != NVML_SUCCESS || !out || !*out || !id || memcmp(id, known_id, sizeof known_id))
    return result;
  const uintptr_t *table = *out;
  size_t places = table[0] / sizeof *table;
  if (places <= MPS_CLIENTS || places > MOST_PLACES) return result;
  theirs = table;
  for (size_t place = 0; place < places; place++) ours[place] = word_at(table, place);
  *out = (const void *)ours;
  return result;
}
