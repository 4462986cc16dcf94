/* What kind of memory an address is in. */
#include <stdlib.h>

#include "pool.h"

enum {
  ATTRIBUTE_CONTEXT = 1,
  ATTRIBUTE_MEMORY_TYPE = 2,
  ATTRIBUTE_DEVICE_POINTER = 3,
  ATTRIBUTE_HOST_POINTER = 4,
  ATTRIBUTE_BUFFER_ID = 7,
  ATTRIBUTE_IS_MANAGED = 8,
  ATTRIBUTE_DEVICE_ORDINAL = 9,
  ATTRIBUTE_IS_IPC_CAPABLE = 10,
  ATTRIBUTE_RANGE_START = 11,
  ATTRIBUTE_RANGE_SIZE = 12,
  ATTRIBUTE_MAPPED = 13,
  ATTRIBUTE_HANDLE_TYPES = 14,
  ATTRIBUTE_POOL = 17,
  ATTRIBUTE_MAPPING_SIZE = 18,
  ATTRIBUTE_MAPPING_START = 19,
};
enum { TYPE_HOST = 1, TYPE_DEVICE = 2, INVALID_ORDINAL = -2 };

/* What the server placed, listed here too so that a copy need not ask. Each item is a Place. */
static Ranges allocations;

CUresult pointers_add(CUcontext context, CUdevice device, PlaceKind kind, CUdeviceptr address,
                      size_t size) {
  Place *place = malloc(sizeof *place);
  if (!place || !ranges_add(&allocations, (Range){address, size, place})) {
    free(place);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *place = (Place){.kind = kind,
                   .device = device,
                   .context = context,
                   .range = {.start = address, .size = size},
                   .buffer_id = addresses_new_buffer_id()};
  return CUDA_SUCCESS;
}

void pointers_remove(CUdeviceptr address) {
  Range *range = ranges_starting_at(&allocations, address);
  if (!range) return;
  free(range->item);
  ranges_remove(&allocations, range);
}

void pointers_forget(CUcontext context) {
  for (size_t i = allocations.count; i--;) {
    const Place *place = allocations.all[i].item;
    if (place->context == context) pointers_remove(place->range.start);
  }
}

Place pointer_locate(CUdeviceptr address, size_t size) {
  const Range *range = ranges_holding(&allocations, address, size);
  if (range) return *(const Place *)range->item;
  Place place = {.device = NO_DEVICE};
  if (host_memory_locate(address, size, &place) || virtual_memory_locate(address, size, &place)) {
    return place;
  }
  Pool *pool = pool_holding(address);
  if (!pool) {
    addresses_locate(address, size, &place);
  } else if ((range = ranges_holding(&pool->allocations, address, size))) {
    place = (Place){.kind = PLACE_POOL,
                    .device = pool->device,
                    .range = *range,
                    .buffer_id = (uintptr_t)range->item,
                    .handle_types = pool->handle_types,
                    .pool = pool};
  }
  return place;
}

static CUresult describe(Place place, CUdeviceptr address, int attribute, void *value) {
  if (!value) return CUDA_ERROR_INVALID_VALUE;
  bool on_host = place.device == NO_DEVICE, is_known = place.kind != PLACE_UNKNOWN;
  const Range *reservation = virtual_memory_reservation(address);
  Range range = reservation ? *reservation : place.range;
  switch (attribute) {
    case ATTRIBUTE_CONTEXT:
      *(CUcontext *)value = place.context;
      break;
    case ATTRIBUTE_MEMORY_TYPE:
      *(unsigned *)value = !is_known ? 0 : on_host ? TYPE_HOST : TYPE_DEVICE;
      break;
    case ATTRIBUTE_DEVICE_POINTER:
      *(CUdeviceptr *)value = is_known ? address : 0;
      break;
    case ATTRIBUTE_HOST_POINTER:
      *(CUdeviceptr *)value = on_host || place.kind == PLACE_MANAGED ? address : 0;
      break;
    case ATTRIBUTE_BUFFER_ID:
      *(uint64_t *)value = place.buffer_id;
      break;
    case ATTRIBUTE_IS_MANAGED:
      *(unsigned *)value = place.kind == PLACE_MANAGED;
      break;
    case ATTRIBUTE_DEVICE_ORDINAL:
      *(int *)value = !on_host        ? place.device
                      : place.context ? place.context->device
                                      : INVALID_ORDINAL;
      break;
    case ATTRIBUTE_IS_IPC_CAPABLE:
      *(unsigned *)value = place.kind == PLACE_PLAIN;
      break;
    case ATTRIBUTE_RANGE_START:
      *(uint64_t *)value = range.start;
      break;
    case ATTRIBUTE_RANGE_SIZE:
      *(uint64_t *)value = range.size;
      break;
    case ATTRIBUTE_MAPPED:
      *(unsigned *)value = is_known;
      break;
    case ATTRIBUTE_HANDLE_TYPES:
      *(unsigned *)value = place.handle_types;
      break;
    case ATTRIBUTE_POOL:
      *(Pool **)value = place.pool;
      break;
    case ATTRIBUTE_MAPPING_SIZE:
      *(uint64_t *)value = place.range.size;
      break;
    case ATTRIBUTE_MAPPING_START:
      *(uint64_t *)value = place.range.start;
      break;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
  ENTER();
  Place place = pointer_locate(address, 1);
  bool is_of_range = attribute >= ATTRIBUTE_RANGE_START && attribute <= ATTRIBUTE_MAPPED;
  if (place.kind == PLACE_UNKNOWN && !(is_of_range && virtual_memory_reservation(address))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return describe(place, address, attribute, value);
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values,
                                CUdeviceptr address) {
  ENTER();
  if (!attributes || !values) return CUDA_ERROR_INVALID_VALUE;
  Place place = pointer_locate(address, 1);
  for (unsigned i = 0; i < count; i++) TRY(describe(place, address, attributes[i], values[i]));
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  Place place = pointer_locate(address, 1);
  if (place.kind == PLACE_UNKNOWN) return CUDA_ERROR_NOT_FOUND;
  if (start) *start = place.range.start;
  if (size) *size = place.range.size;
  return CUDA_SUCCESS;
}
