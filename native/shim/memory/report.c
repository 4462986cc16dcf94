/* What a tenant is told of its card's memory: the slice. Neighbours move only what is free, and
 * only once the card could not give that much, even by swapping. */
#include "accounts/slice.h"
#include "memory.h"
#include "view.h"

/* A cap above the card's size is no slice of it. */
static bool read_slice(const CUuuid *uuid, unsigned long long whole, struct slice *slice) {
  if (!slice_read(uuid, slice)) return false;
  slice->cap = min_ns(slice->cap, bounded(whole));
  slice->used = min_ns(slice->used, slice->cap);
  slice->left = clamp_ns(slice->left, 0, slice->cap - slice->used);
  return true;
}

CUresult report_info(CUresult result, size_t *unused, size_t *total) {
  struct card *card = result == CUDA_SUCCESS ? charges_current_card() : NULL;
  struct slice slice;
  size_t whole = total ? *total : SIZE_MAX;
  if (card && !total) driver.cuDeviceTotalMem_v2(&whole, card->device);
  if (card && unused) *unused = (size_t)slice_card_free(&card->uuid, bounded(*unused));
  if (!card || !read_slice(&card->uuid, whole, &slice)) return result;
  if (unused) *unused = (size_t)min_ns(slice.left, bounded(*unused));
  if (total) *total = (size_t)slice.cap;
  return result;
}

CUresult report_total(CUresult result, size_t *total, CUdevice device) {
  CUuuid uuid;
  if (result != CUDA_SUCCESS || !driver.complete || driver.cuDeviceGetUuid(&uuid, device))
    return result;
  size_t cap = (size_t)slice_cap(&uuid);
  if (cap && cap < *total) *total = cap;
  return result;
}

/* What the slice has and the card or the budget cannot give is `reserved`, so the parts add up. */
static bool nvml_slice(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  CUuuid uuid;
  struct slice slice;
  if (!view_uuid(device, &uuid) || !read_slice(&uuid, memory->total, &slice)) return false;
  memory->total = (uint64_t)slice.cap;
  memory->used = (uint64_t)slice.used;
  memory->free = (uint64_t)min_ns(slice.left, slice_card_free(&uuid, bounded(memory->free)));
  memory->reserved = memory->total - memory->used - memory->free;
  return true;
}

/* This form counts what is reserved as used. */
nvmlReturn_t report_nvml(nvmlDevice_t device, nvmlMemory_t *out) {
  nvmlReturn_t result = driver.nvmlDeviceGetMemoryInfo(device, out);
  if (result != NVML_SUCCESS) return result;
  nvmlMemory_v2_t memory = {.total = out->total, .free = out->free};
  if (nvml_slice(device, &memory)) {
    *out = (nvmlMemory_t){memory.total, memory.free, memory.used + memory.reserved};
  }
  return result;
}

nvmlReturn_t report_nvml_v2(nvmlDevice_t device, nvmlMemory_v2_t *out) {
  nvmlReturn_t result = driver.nvmlDeviceGetMemoryInfo_v2(device, out);
  if (result == NVML_SUCCESS) nvml_slice(device, out);
  return result;
}
