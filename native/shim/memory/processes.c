/* NVML's lists of processes, cut down to the tenant's own. The whole list is read first, since the
 * caller has been told to make room only for those. */
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "view.h"

/* Processes can arrive between one call and the next. */
enum { FIRST_ROOM = 128, SPARE_ROOM = 8, TRIES = 4 };

struct listing {
  nvmlReturn_t (*read)(const struct listing *listing, unsigned *count, void *out);
  size_t entry_size, pid_at;
  bool of_samples;
  nvmlDevice_t device;
  list_function list;
  unsigned mode;
  unsigned long long since;
};

/* The caller frees `all->first`, whatever the result. */
static nvmlReturn_t read_all(const struct listing *listing, struct entries *all) {
  nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
  unsigned room = FIRST_ROOM;
  for (int tries = 0; tries < TRIES && result == NVML_ERROR_INSUFFICIENT_SIZE; tries++) {
    free(all->first);
    if (!(all->first = calloc(room, listing->entry_size))) return NVML_ERROR_MEMORY;
    all->count = room;
    result = listing->read(listing, &all->count, all->first);
    room = (all->count > room ? all->count : 2 * room) + SPARE_ROOM;
  }
  return result;
}

static nvmlReturn_t hand_over(const struct listing *listing, const struct entries *own,
                              unsigned *count, void *out) {
  unsigned room = out ? *count : 0;
  *count = own->count;
  if (!own->count) return listing->of_samples ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
  if (own->count > room) {
    if (listing->of_samples) *count += SPARE_ROOM; /* pynvml adds none, and does not try again */
    return NVML_ERROR_INSUFFICIENT_SIZE;
  }
  memcpy(out, own->first, own->count * own->size);
  return NVML_SUCCESS;
}

static nvmlReturn_t list_own(const struct listing *listing, unsigned *count, void *out) {
  struct view view;
  if (!count || !view_open(listing->device, &view)) return listing->read(listing, count, out);
  struct entries entries = {.size = listing->entry_size, .pid_at = listing->pid_at};
  nvmlReturn_t result = read_all(listing, &entries);
  if (result == NVML_SUCCESS) {
    view_keep_own(&view, &entries);
    result = hand_over(listing, &entries, count, out);
  }
  free(entries.first);
  return result;
}

static nvmlReturn_t read_list(const struct listing *listing, unsigned *count, void *out) {
  return listing->list(listing->device, count, out);
}

/* Early 535 drivers lengthened the entry, until its new field got a call of its own. */
static bool layout_is_known(size_t entry_size) {
  return entry_size != sizeof(nvmlProcessInfo_t) || driver.nvmlDeviceGetRunningProcessDetailList ||
         view_driver_branch() != 535;
}

nvmlReturn_t processes_list(list_function list, size_t entry_size, nvmlDevice_t device,
                            unsigned *count, void *out) {
  if (!layout_is_known(entry_size)) return list(device, count, out);
  struct listing listing = {read_list, entry_size, .device = device, .list = list};
  return list_own(&listing, count, out);
}

static nvmlReturn_t read_details(const struct listing *listing, unsigned *count, void *out) {
  nvmlProcessDetailList_v1_t list = {NVML_FIRST_VERSION(list), listing->mode, *count, out};
  nvmlReturn_t result = driver.nvmlDeviceGetRunningProcessDetailList(listing->device, &list);
  *count = list.numProcArrayEntries;
  return result;
}

nvmlReturn_t processes_details(nvmlDevice_t device, nvmlProcessDetailList_v1_t *list) {
  if (!list || list->version != NVML_FIRST_VERSION(*list))
    return driver.nvmlDeviceGetRunningProcessDetailList(device, list);
  struct listing listing = {read_details, sizeof *list->procArray, .device = device,
                            .mode = list->mode};
  return list_own(&listing, &list->numProcArrayEntries, list->procArray);
}

static nvmlReturn_t read_samples(const struct listing *listing, unsigned *count, void *out) {
  return driver.nvmlDeviceGetProcessUtilization(listing->device, out, count, listing->since);
}

nvmlReturn_t processes_samples(nvmlDevice_t device, nvmlProcessUtilizationSample_t *out,
                               unsigned *count, unsigned long long since) {
  struct listing listing = {read_samples, sizeof *out, .of_samples = true, .device = device,
                            .since = since};
  return list_own(&listing, count, out);
}

static nvmlReturn_t read_sample_info(const struct listing *listing, unsigned *count, void *out) {
  nvmlProcessesUtilizationInfo_v1_t info = {NVML_FIRST_VERSION(info), *count, listing->since, out};
  nvmlReturn_t result = driver.nvmlDeviceGetProcessesUtilizationInfo(listing->device, &info);
  *count = info.processSamplesCount;
  return result;
}

nvmlReturn_t processes_sample_info(nvmlDevice_t device, nvmlProcessesUtilizationInfo_v1_t *info) {
  if (!info || info->version != NVML_FIRST_VERSION(*info))
    return driver.nvmlDeviceGetProcessesUtilizationInfo(device, info);
  struct listing listing = {read_sample_info,
                            sizeof *info->procUtilArray,
                            offsetof(nvmlProcessUtilizationInfo_v1_t, pid),
                            .of_samples = true,
                            .device = device,
                            .since = info->lastSeenTimeStamp};
  return list_own(&listing, &info->processSamplesCount, info->procUtilArray);
}
