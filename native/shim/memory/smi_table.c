/* nvidia-smi lists processes through a private table of NVML's, and not by the public calls.
 *
 * The table's id, the places of the three lists and the size of an entry are those that NVIDIA's
 * mock NVML (k8s-test-infra, pkg/gpu/mocknvml) found in driver 580. None of that is promised, so a
 * list is changed only if the public call gives each of its pids. */
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "view.h"

enum { FIRST_KNOWN_BRANCH = 580, ENTRY_BYTES = 4128, MOST_PLACES = 1024, SPARE_ROOM = 32 };
enum { COMPUTE = 213, GRAPHICS, MPS_CLIENTS };

static const unsigned char known_id[16] = {0xc4, 0xfe, 0x3e, 0x6c, 0xc9, 0x8f, 0x6c, 0x4e,
                                           0xa3, 0x27, 0xee, 0x69, 0x6e, 0x12, 0xf7, 0xc4};

/* Every register that can hold an argument is passed on, in case a driver's call takes more. */
#define PARAMETERS nvmlDevice_t device, unsigned *count, void *out, void *a, void *b, void *c
#define ARGUMENTS device, count, out, a, b, c

/* A table's first word is its size in bytes. */
static const uintptr_t *_Atomic theirs;
static _Atomic uintptr_t ours[MOST_PLACES];

/* Empty if the call fails. The caller frees `first`. */
static struct entries list_publicly(list_function public, nvmlDevice_t device) {
  unsigned count = 0;
  if (public) public(device, &count, NULL);
  count += SPARE_ROOM;
  nvmlProcessInfo_t *listed = public ? calloc(count, sizeof *listed) : NULL;
  if (!listed || public(device, &count, listed)) count = 0;
  return (struct entries){listed, count, sizeof *listed, 0};
}

static bool has(const struct entries *entries, unsigned pid) {
  for (unsigned index = 0; index < entries->count; index++) {
    if (*pid_of(entries, index) == pid) return true;
  }
  return false;
}

static nvmlReturn_t list_own(int place, list_function public, PARAMETERS) {
  nvmlReturn_t (*private)(PARAMETERS) = (nvmlReturn_t (*)(PARAMETERS))theirs[place];
  struct view view;
  if (!count || !out || view_driver_branch() < FIRST_KNOWN_BRANCH || !view_open(device, &view))
    return private(ARGUMENTS);
  /* Processes come and go meanwhile, so a pid may be in only one of these. */
  struct entries before = list_publicly(public, device);
  nvmlReturn_t result = private(ARGUMENTS);
  struct entries after = list_publicly(public, device), entries = {out, 0, ENTRY_BYTES, 0};
  bool is_known = result == NVML_SUCCESS && (entries.count = *count) <= before.count + after.count;
  for (unsigned index = 0; is_known && index < entries.count; index++) {
    is_known = has(&before, *pid_of(&entries, index)) || has(&after, *pid_of(&entries, index));
  }
  free(before.first);
  free(after.first);
  if (!is_known) return result;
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
