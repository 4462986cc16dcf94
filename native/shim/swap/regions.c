#include "regions.h"

#include <stdlib.h>

#include "drain.h"

/* A handle for each page would make a move slow, and a larger block makes it overshoot. */
#define LARGEST_BLOCK (128 * MEBIBYTE)

static struct region *discarded;
atomic_int regions_discarded;

static bool card_has(const struct card *card, int attribute) {
  int value;
  return !driver.cuDeviceGetAttribute(&value, attribute, card->device) && value;
}

bool regions_are_possible(const struct card *card) {
  return card_has(card, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
         card_has(card, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

CUresult regions_reserve(struct card *card, size_t size, struct region **out) {
  struct region *region = malloc(sizeof *region);
  if (!region) return CUDA_ERROR_OUT_OF_MEMORY;
  *region = (struct region){card, .size = (size_t)round_up(bounded(size), SMALLEST_REGION),
                            .asked = size};
  CUresult result = driver.cuMemAddressReserve(&region->address, region->size, 0, 0, 0);
  if (result) free(region);
  *out = result ? NULL : region;
  return result;
}

CUresult regions_fill(struct region *region, size_t offset, size_t size,
                      CUmemGenericAllocationHandle handle, const CUmemAllocationProp *properties) {
  struct block *block = blocks_add(region->card, handle, size, properties);
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  block->region = region;
  CUresult result = blocks_map(block, region->address + offset, size, 0);
  if (!result) {
    block->mappings->writers = regions_users(region->card);
    result = blocks_grant(block->mappings);
  }
  if (result) blocks_destroy(block);
  return result;
}

/* As far as can be, it is what cuMemAlloc would give: fit for IPC, and for a network card. */
CUresult regions_create(struct card *card, size_t size, struct region **out) {
  enum { RDMA_CAPABLE = 1 };
  CUmemAllocationProp properties = {
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
      .location = {CU_MEM_LOCATION_TYPE_DEVICE, card->device}};
  properties.allocFlags[RDMA_CAPABLE] =
      card_has(card, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
  struct region *region;
  CUresult result = regions_reserve(card, size, &region);
  if (result) return result;
  for (size_t offset = 0; offset < region->size && !result; offset += LARGEST_BLOCK) {
    size_t part = (size_t)min_ns((int64_t)(region->size - offset), LARGEST_BLOCK);
    CUmemGenericAllocationHandle handle;
    result = driver.cuMemCreate(&handle, part, &properties, 0);
    if (!result) result = regions_fill(region, offset, part, handle, &properties);
  }
  if (result) regions_destroy(region);
  *out = result ? NULL : region;
  return result;
}

void regions_destroy(struct region *region) {
  for (struct mapping *mapping; (mapping = blocks_first_mapping(region->address, region->size));) {
    blocks_destroy(mapping->block);
  }
  driver.cuMemAddressFree(region->address, region->size);
  free(region);
}

void regions_share(const struct region *region) {
  FOR_EACH_MAPPING(mapping, region->address, region->size) blocks_share(mapping->block);
}

struct region *regions_at(CUdeviceptr address) {
  const struct mapping *mapping = blocks_mapping_at(address);
  struct region *region = mapping ? mapping->block->region : NULL;
  return region && !region->is_freed ? region : NULL;
}

CUresult regions_open_to(struct card *card, CUdevice peer) {
  CUresult result = CUDA_SUCCESS;
  if (peer < 0 || peer >= GW_MAX_GPUS || regions_users(card) >> peer & 1) return result;
  card->peers |= UINT32_C(1) << peer;
  FOR_EACH_BLOCK(block) {
    if (block->card != card || !block->region) continue;
    block->mappings->writers = regions_users(card);
    if (block->handle && !result) result = blocks_grant(block->mappings);
  }
  return result;
}

static void enlist(struct region *region) {
  region->next_freed = discarded;
  discarded = region;
  regions_discarded++;
}

/* While any of the process's memory is swapped it has no work, so then there is no need to wait. */
void regions_discard(struct region *region) {
  bool is_swapped = false;
  FOR_EACH_MAPPING(mapping, region->address, region->size) is_swapped |= mapping->block->is_swapped;
  if (is_swapped) return regions_destroy(region);
  region->is_freed = true;
  regions_share(region);
  enlist(region);
}

CUresult regions_collect(bool (*is_patient)(int64_t since)) {
  uint32_t devices = 0;
  struct region *list = discarded;
  discarded = NULL;
  regions_discarded = 0;
  for (struct region *region = list; region; region = region->next_freed) {
    devices |= regions_users(region->card) | region->copiers;
  }
  blocks_unlock();
  CUresult result = list ? drain(devices, is_patient) : CUDA_SUCCESS;
  blocks_lock();
  for (struct region *region; (region = list);) {
    list = region->next_freed;
    (result == CUDA_ERROR_NOT_READY ? enlist : regions_destroy)(region);
  }
  return result;
}

void regions_forget_all(void) {
  discarded = NULL;
  regions_discarded = 0;
}
