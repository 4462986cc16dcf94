/* Device memory, which the server keeps. */
#include "graph.h"
#include "pool.h"

enum { ATTACH_GLOBAL = 1, ATTACH_HOST = 2 };

CUresult memory_allocate(CUcontext context, MemoryKind kind, size_t size, CUdeviceptr *address) {
  Request request = {.kind = REQUEST_ALLOCATE, .context = context->id, .size = size, .value = kind};
  uint64_t allocated;
  TRY(link_call(request, &allocated));
  *address = allocated;
  return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, MemoryKind kind, size_t size) {
  ENTER();
  link_await_spinners();
  if (!address) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  TRY(capture_check_unsafe_call());
  TRY(memory_allocate(context, kind, size, address));
  return pointers_add(context, context->device,
                      kind == MEMORY_MANAGED ? PLACE_MANAGED : PLACE_PLAIN, *address, size);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
  return allocate(address, MEMORY_PLAIN, size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes) {
  if (!pitch || (element_bytes != 4 && element_bytes != 8 && element_bytes != 16)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  size_t row = round_up(width, ALLOCATION_ALIGNMENT), size;
  if (__builtin_mul_overflow(row, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
  TRY(allocate(address, MEMORY_PLAIN, size));
  *pitch = row;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
  if (flags != ATTACH_GLOBAL && flags != ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
  return allocate(address, MEMORY_MANAGED, size);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  if (!address) return CUDA_SUCCESS;
  TRY(capture_check_unsafe_call());
  TRY(streams_synchronize(context));
  Place place = pointer_locate(address, 1);
  if (place.kind == PLACE_IMPORTED) return CUDA_ERROR_INVALID_VALUE;
  if (place.context && place.context != context) TRY(streams_synchronize(place.context));
  if (graph_memory_is_live(address)) {
    graph_memory_free(address, (Position){0});
    return CUDA_SUCCESS;
  }
  pointers_remove(address);
  Pool *pool = pool_holding(address);
  if (!pool) return link_call((Request){.kind = REQUEST_FREE, .address = address}, NULL);
  TRY(pool_free(pool, address, (Position){0}));
  return frees_observe();
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  CardMemory memory;
  TRY(device_memory(context->device, &memory));
  if (free_bytes) *free_bytes = memory.total - memory.used;
  if (total_bytes) *total_bytes = memory.total;
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *host) {
  ENTER();
  CUcontext context = host_memory_registered_at((uintptr_t)host);
  if (!context) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  TRY(capture_check_unsafe_call());
  TRY(streams_synchronize(context));
  return host_memory_remove((uintptr_t)host);
}
