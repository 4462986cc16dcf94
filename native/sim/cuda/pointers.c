/* What kind of memory an address is in. */
#include "driver.h"

enum {
  ATTRIBUTE_CONTEXT = 1,
  ATTRIBUTE_MEMORY_TYPE = 2,
  ATTRIBUTE_DEVICE_POINTER = 3,
  ATTRIBUTE_HOST_POINTER = 4,
  ATTRIBUTE_IS_MANAGED = 8,
  ATTRIBUTE_DEVICE_ORDINAL = 9,
};
enum { TYPE_HOST = 1, TYPE_DEVICE = 2, INVALID_ORDINAL = -2 };

/* What the server keeps, listed here too so that a copy need not ask. Each item is a context. */
static Ranges allocations[MEMORY_MANAGED + 1];

CUresult pointers_add(CUcontext context, MemoryKind kind, CUdeviceptr address, size_t size) {
  bool added = ranges_add(&allocations[kind], (Range){address, size, context});
  return added ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void pointers_remove(CUdeviceptr address) {
  for (Ranges *kind = allocations; kind < allocations + COUNT(allocations); kind++) {
    Range *range = ranges_starting_at(kind, address);
    if (range) ranges_remove(kind, range);
  }
}

void pointers_forget(CUcontext context) {
  for (Ranges *kind = allocations; kind < allocations + COUNT(allocations); kind++) {
    for (size_t i = kind->count; i--;) {
      if (kind->all[i].item == context) ranges_remove(kind, &kind->all[i]);
    }
  }
}

Place pointer_locate(CUdeviceptr address, size_t size) {
  for (MemoryKind kind = 0; kind < COUNT(allocations); kind++) {
    const Range *range = ranges_holding(&allocations[kind], address, size);
    if (!range) continue;
    CUcontext context = range->item;
    return (Place){true, kind == MEMORY_MANAGED, context->device, context};
  }
  Place place = {.device = NO_DEVICE, .context = host_memory_owner(address, size)};
  place.is_known = place.context || virtual_memory_locate(address, &place.device) ||
                   addresses_locate(address, &place.device);
  return place;
}

static CUresult describe(Place place, CUdeviceptr address, int attribute, void *value) {
  if (!value) return CUDA_ERROR_INVALID_VALUE;
  bool on_host = place.device == NO_DEVICE;
  switch (attribute) {
    case ATTRIBUTE_CONTEXT:
      *(CUcontext *)value = place.context;
      return CUDA_SUCCESS;
    case ATTRIBUTE_MEMORY_TYPE:
      *(unsigned *)value = !place.is_known ? 0 : on_host ? TYPE_HOST : TYPE_DEVICE;
      return CUDA_SUCCESS;
    case ATTRIBUTE_DEVICE_POINTER:
      *(CUdeviceptr *)value = place.is_known ? address : 0;
      return CUDA_SUCCESS;
    case ATTRIBUTE_HOST_POINTER:
      *(CUdeviceptr *)value = on_host || place.is_managed ? address : 0;
      return CUDA_SUCCESS;
    case ATTRIBUTE_IS_MANAGED:
      *(unsigned *)value = place.is_managed;
      return CUDA_SUCCESS;
    case ATTRIBUTE_DEVICE_ORDINAL:
      *(int *)value = place.context ? place.context->device
                      : on_host     ? INVALID_ORDINAL
                                    : place.device;
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
  ENTER();
  Place place = pointer_locate(address, 1);
  return place.is_known ? describe(place, address, attribute, value) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values,
                                CUdeviceptr address) {
  ENTER();
  if (!attributes || !values) return CUDA_ERROR_INVALID_VALUE;
  Place place = pointer_locate(address, 1);
  for (unsigned i = 0; i < count; i++) TRY(describe(place, address, attributes[i], values[i]));
  return CUDA_SUCCESS;
}
