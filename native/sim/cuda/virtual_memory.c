/* Virtual memory management: physical memory, reserved addresses, and mappings between them. */
#include <stdlib.h>

#include "driver.h"

enum { GRANULARITY_RECOMMENDED = 1 };

typedef struct {
  CUdevice device;
  uint64_t size, reference_count, mapping_count;
} Physical;

static Ranges reservations, mappings;
static Ranges handles; /* A handle is its Physical's address, and so is reused as a real one is. */

static MemoryHandle handle_of(const Physical *physical) { return (uintptr_t)physical; }

static bool is_whole_pages(uint64_t size) { return size && size % PAGE_BYTES == 0; }

static CUresult locate(const AllocationProperties *properties, CUdevice *device) {
  if (!properties || properties->type != ALLOCATION_PINNED) return CUDA_ERROR_INVALID_VALUE;
  return device_locate(properties->location, device);
}

static CUresult resolve(MemoryHandle handle, Physical **physical) {
  const Range *range = ranges_starting_at(&handles, handle);
  *physical = range ? range->item : NULL;
  return range && (*physical)->reference_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult free_if_unused(Physical *physical) {
  if (physical->reference_count || physical->mapping_count) return CUDA_SUCCESS;
  CUresult result = device_charge(physical->device, -physical->size);
  ranges_remove(&handles, ranges_starting_at(&handles, handle_of(physical)));
  free(physical);
  return result;
}

/* The range must be one or more whole mappings, with no gap. */
static CUresult check_mapped(uint64_t address, uint64_t size) {
  do {
    const Range *mapping = ranges_starting_at(&mappings, address);
    if (!mapping || mapping->size > size) return CUDA_ERROR_INVALID_VALUE;
    address += mapping->size;
    size -= mapping->size;
  } while (size);
  return CUDA_SUCCESS;
}

bool virtual_memory_locate(CUdeviceptr address, CUdevice *device) {
  const Range *mapping = ranges_holding(&mappings, address, 1);
  if (mapping) *device = ((const Physical *)mapping->item)->device;
  return mapping;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const AllocationProperties *properties,
                                       int option) {
  ENTER();
  if (!granularity || option < 0 || option > GRANULARITY_RECOMMENDED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  CUdevice device;
  TRY(locate(properties, &device));
  *granularity = PAGE_BYTES;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  ENTER();
  if (!address || !is_whole_pages(size) || alignment & (alignment - 1) || flags) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  uint64_t start;
  TRY(addresses_take(size, MAX(alignment, PAGE_BYTES), hint, &start));
  if (!ranges_add(&reservations, (Range){.start = start, .size = size})) {
    addresses_shrink(start, 0);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *address = start;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  ENTER();
  Range *reservation = ranges_starting_at(&reservations, address);
  if (!reservation || reservation->size != size || ranges_overlapping(&mappings, address, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  ranges_remove(&reservations, reservation);
  addresses_shrink(address, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(MemoryHandle *handle, size_t size, const AllocationProperties *properties,
                     unsigned long long flags) {
  ENTER();
  if (!handle || !is_whole_pages(size) || flags) return CUDA_ERROR_INVALID_VALUE;
  CUdevice device;
  TRY(locate(properties, &device));
  if (size > SERVER_ADDRESSES) return CUDA_ERROR_OUT_OF_MEMORY;
  TRY(device_charge(device, size));
  Physical *physical = malloc(sizeof *physical);
  if (!physical || !ranges_add(&handles, (Range){(uintptr_t)physical, 1, physical})) {
    free(physical);
    device_charge(device, -size);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *physical = (Physical){.device = device, .size = size, .reference_count = 1};
  *handle = handle_of(physical);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(MemoryHandle handle) {
  ENTER();
  Physical *physical;
  TRY(resolve(handle, &physical));
  physical->reference_count--;
  return free_if_unused(physical);
}

CUresult cuMemRetainAllocationHandle(MemoryHandle *handle, void *address) {
  ENTER();
  const Range *mapping = ranges_holding(&mappings, (uintptr_t)address, 1);
  if (!handle || !mapping) return CUDA_ERROR_INVALID_VALUE;
  Physical *physical = mapping->item;
  physical->reference_count++;
  *handle = handle_of(physical);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, MemoryHandle handle,
                  unsigned long long flags) {
  ENTER();
  Physical *physical;
  TRY(resolve(handle, &physical));
  if (!is_whole_pages(address) || !is_whole_pages(size) || size > physical->size || offset ||
      flags || !ranges_holding(&reservations, address, size) ||
      ranges_overlapping(&mappings, address, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (!ranges_add(&mappings, (Range){address, size, physical})) return CUDA_ERROR_OUT_OF_MEMORY;
  physical->mapping_count++;
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  ENTER();
  TRY(check_mapped(address, size));
  for (Range *mapping; (mapping = ranges_overlapping(&mappings, address, size));) {
    Physical *physical = mapping->item;
    ranges_remove(&mappings, mapping);
    physical->mapping_count--;
    TRY(free_if_unused(physical));
  }
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const AccessDescriptor *descriptors,
                        size_t count) {
  ENTER();
  if (!descriptors || !count) return CUDA_ERROR_INVALID_VALUE;
  CUdevice device;
  for (size_t i = 0; i < count; i++) TRY(device_locate(descriptors[i].location, &device));
  return check_mapped(address, size);
}
