/* Allocating and freeing in stream order. */
#include <stdlib.h>

#include "graph.h"
#include "pool.h"

static PendingFree *plain_frees; /* Of memory that the server keeps. */

static CUresult allocate(CUdeviceptr *address, size_t size, Pool *pool, CUstream stream) {
  if (!address) return CUDA_ERROR_INVALID_VALUE;
  *address = 0;
  if (!size) return CUDA_SUCCESS;
  if (stream->capture) return graph_capture_allocation(stream, pool->device, size, address);
  TRY(capture_check_unsafe_call());
  return pool_allocate(pool, size, stream, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
  ENTER();
  TRY(stream_resolve_for_use(&stream));
  Pool *pool;
  TRY(pool_current(stream->context->device, &pool));
  return allocate(address, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, Pool *pool, CUstream stream) {
  ENTER();
  TRY(stream_resolve_for_use(&stream));
  TRY(pool_check_handle(pool));
  return allocate(address, size, pool, stream);
}

static CUresult free_plain_later(CUdeviceptr address, Position position) {
  TRY(link_call((Request){.kind = REQUEST_FREE, .address = address, .value = FREE_LATER}, NULL));
  PendingFree *pending = malloc(sizeof *pending);
  if (!pending) return CUDA_ERROR_OUT_OF_MEMORY;
  *pending = (PendingFree){.next = plain_frees, .range.start = address, .position = position};
  plain_frees = pending;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  ENTER();
  TRY(stream_resolve_for_use(&stream));
  if (!address) return CUDA_SUCCESS;
  if (stream->capture) return graph_capture_free(stream, address);
  TRY(capture_check_unsafe_call());
  Position position;
  TRY(stream_mark(stream, &position));
  if (graph_memory_is_live(address)) {
    graph_memory_free(address, position);
    return CUDA_SUCCESS;
  }
  Pool *pool = pool_holding(address);
  return pool ? pool_free(pool, address, position) : free_plain_later(address, position);
}

CUresult frees_observe(void) {
  for (PendingFree **link = &plain_frees; *link;) {
    PendingFree *pending = *link;
    if (!link_has_reached(pending->position)) {
      link = &pending->next;
      continue;
    }
    /* This fails, harmlessly, if the memory has gone with its context. */
    Request request = {.kind = REQUEST_FREE, .address = pending->range.start, .value = FREE_MARKED};
    link_call(request, NULL);
    *link = pending->next;
    free(pending);
  }
  return pools_observe_frees();
}
