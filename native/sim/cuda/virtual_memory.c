/* Virtual memory management: physical memory, reserved addresses, and mappings between them. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "driver.h"

enum { GRANULARITY_RECOMMENDED = 1, HANDLE_TYPE_DESCRIPTOR = 1 };
enum { FIRST_HANDLE = 0x10000, HANDLE_SPACING = 16 };

typedef struct {
  MemoryHandle handle;
  uint64_t server_handle;
  AllocationProperties properties;
  CUdevice device;
  uint64_t size, reference_count, mapping_count;
} Physical;

typedef struct {
  Physical *physical;
  uint64_t buffer_id;
  unsigned char access[MAX_CARDS - NO_DEVICE]; /* The host's comes first. */
} Mapping;

static Ranges reservations, mappings, handles;

static CUresult release_on_server(uint64_t handle) {
  return link_call((Request){.kind = REQUEST_RELEASE_HANDLE, .value = handle}, NULL);
}

/* It gets the lowest free handle, so that a released one is soon reused, as a real one is. */
static CUresult add_physical(Physical made, MemoryHandle *handle) {
  made.handle = ranges_first_fit(&handles, FIRST_HANDLE, SERVER_ADDRESSES, 1, HANDLE_SPACING);
  made.reference_count = 1;
  Physical *physical = malloc(sizeof *physical);
  if (!physical || !ranges_add(&handles, (Range){made.handle, 1, physical})) {
    free(physical);
    release_on_server(made.server_handle);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *physical = made;
  *handle = made.handle;
  return CUDA_SUCCESS;
}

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
  CUresult result = release_on_server(physical->server_handle);
  ranges_remove(&handles, ranges_starting_at(&handles, physical->handle));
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

bool virtual_memory_allows(CUdeviceptr address, size_t size, CUdevice device, int flags) {
  for (uint64_t at = 0; at < size;) {
    const Range *range = ranges_holding(&mappings, address + at, 1);
    const Mapping *mapping = range ? range->item : NULL;
    if (!mapping || (mapping->access[device - NO_DEVICE] & flags) != flags) return false;
    at = range_end(range) - address;
  }
  return true;
}

bool virtual_memory_locate(CUdeviceptr address, size_t size, Place *place) {
  const Range *range = ranges_holding(&mappings, address, 1);
  if (!range || !virtual_memory_allows(address, size, NO_DEVICE, 0)) return false;
  const Mapping *mapping = range->item;
  *place = (Place){.kind = PLACE_VIRTUAL,
                   .device = mapping->physical->device,
                   .range = *range,
                   .buffer_id = mapping->buffer_id,
                   .handle_types = mapping->physical->properties.handle_types};
  return true;
}

const Range *virtual_memory_reservation(CUdeviceptr address) {
  return ranges_holding(&reservations, address, 1);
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
  if (properties->handle_types & ~HANDLE_TYPE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  Physical made = {.properties = *properties, .device = device, .size = size};
  Request request = {.kind = REQUEST_CREATE_HANDLE, .size = size};
  TRY(device_card_or_host(device, &request.card));
  TRY(link_call(request, &made.server_handle));
  return add_physical(made, handle);
}

CUresult cuMemGetAllocationPropertiesFromHandle(AllocationProperties *properties,
                                                MemoryHandle handle) {
  ENTER();
  if (!properties) return CUDA_ERROR_INVALID_VALUE;
  Physical *physical;
  TRY(resolve(handle, &physical));
  *properties = physical->properties;
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *descriptor, MemoryHandle handle, int type,
                                      unsigned long long flags) {
  ENTER();
  Physical *physical;
  TRY(resolve(handle, &physical));
  if (!descriptor || flags || type != HANDLE_TYPE_DESCRIPTOR ||
      !(physical->properties.handle_types & type)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  Request request = {.kind = REQUEST_EXPORT, .value = physical->server_handle};
  CUresult result = link_hand_over(request, ends[1], NULL);
  close(ends[1]);
  if (result == CUDA_SUCCESS) {
    *(int *)descriptor = ends[0];
  } else {
    close(ends[0]);
  }
  return result;
}

CUresult cuMemImportFromShareableHandle(MemoryHandle *handle, void *shared, int type) {
  ENTER();
  int descriptor = (int)(intptr_t)shared;
  if (!handle || type != HANDLE_TYPE_DESCRIPTOR || fcntl(descriptor, F_GETFD) < 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Imported imported;
  TRY(link_hand_over((Request){.kind = REQUEST_IMPORT}, descriptor, &imported));
  Physical made = {.server_handle = imported.name,
                   .properties = {.type = ALLOCATION_PINNED, .handle_types = type},
                   .device = device_of_unit(imported.unit),
                   .size = imported.size};
  if (imported.unit >= 0 && made.device == NO_DEVICE) {
    release_on_server(imported.name);
    return CUDA_ERROR_INVALID_DEVICE;
  }
  made.properties.location = made.device == NO_DEVICE
                                 ? (MemoryLocation){LOCATION_HOST_NUMA, 0}
                                 : (MemoryLocation){LOCATION_DEVICE, made.device};
  return add_physical(made, handle);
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
  Physical *physical = ((Mapping *)mapping->item)->physical;
  physical->reference_count++;
  *handle = physical->handle;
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
  Mapping *mapping = malloc(sizeof *mapping);
  if (!mapping || !ranges_add(&mappings, (Range){address, size, mapping})) {
    free(mapping);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *mapping = (Mapping){.physical = physical, .buffer_id = addresses_new_buffer_id()};
  physical->mapping_count++;
  Request request = {
      .kind = REQUEST_MAP, .address = address, .size = size, .value = physical->server_handle};
  return link_call(request, NULL);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  ENTER();
  TRY(check_mapped(address, size));
  for (Range *range; (range = ranges_overlapping(&mappings, address, size));) {
    TRY(link_call((Request){.kind = REQUEST_UNMAP, .address = range->start}, NULL));
    Physical *physical = ((Mapping *)range->item)->physical;
    free(range->item);
    ranges_remove(&mappings, range);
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
  for (size_t i = 0; i < count; i++) TRY(device_of_access(&descriptors[i], &device));
  TRY(check_mapped(address, size));
  for (size_t i = 0; i < count; i++) {
    TRY(device_of_access(&descriptors[i], &device));
    for (uint64_t at = address; at < address + size;) {
      const Range *range = ranges_starting_at(&mappings, at);
      TRY(device_set_access(device, at, descriptors[i].flags));
      ((Mapping *)range->item)->access[device - NO_DEVICE] = descriptors[i].flags;
      at = range_end(range);
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const MemoryLocation *location,
                        CUdeviceptr address) {
  ENTER();
  const Range *range = ranges_holding(&mappings, address, 1);
  if (!flags || !location || !range) return CUDA_ERROR_INVALID_VALUE;
  CUdevice device;
  TRY(device_locate(*location, &device));
  *flags = ((const Mapping *)range->item)->access[device - NO_DEVICE];
  return CUDA_SUCCESS;
}
