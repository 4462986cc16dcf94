/* Allocating and freeing in stream order. */
#include "graph.h"
#include "pool.h"

static CUresult capture_allocation(CUstream stream, const Pool *pool, size_t size,
                                   CUdeviceptr *address) {
  CUdevice device = pool->device;
  TRY(capture_health(stream->capture));
  CUgraph graph = capture_graph(stream->capture);
  if (device == NO_DEVICE || (graph->addresses.start && device != graph->device)) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!graph->addresses.start) TRY(addresses_take_for_device(device, &graph->addresses));
  graph->device = device;
  Range range = {.size = size};
  range.start = ranges_first_fit(&graph->unfreed, graph->addresses.start,
                                 range_end(&graph->addresses), size, ALLOCATION_ALIGNMENT);
  if (!range.start || !ranges_add(&graph->unfreed, range)) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = range.start;
  return capture_add_node(
      stream, (Node){.type = NODE_ALLOCATION, .range = range, .location = pool->location});
}

static CUresult capture_free(CUstream stream, CUdeviceptr address) {
  TRY(capture_health(stream->capture));
  CUgraph graph = capture_graph(stream->capture);
  Range *own = ranges_starting_at(&graph->unfreed, address);
  if (own) {
    ranges_remove(&graph->unfreed, own);
  } else if (!graph_is_sealed_address(address)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return capture_add_node(stream,
                          (Node){.type = NODE_FREE, .range = {.start = address, .size = 1}});
}

static CUresult allocate(CUdeviceptr *address, size_t size, Pool *pool, CUstream stream) {
  if (!address) return CUDA_ERROR_INVALID_VALUE;
  *address = 0;
  if (!size) return CUDA_SUCCESS;
  if (stream->capture) return capture_allocation(stream, pool, size, address);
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

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  ENTER();
  TRY(stream_resolve_for_use(&stream));
  if (!address) return CUDA_SUCCESS;
  if (stream->capture) return capture_free(stream, address);
  TRY(capture_check_unsafe_call());
  Position position;
  TRY(stream_mark(stream, &position));
  if (graph_memory_is_live(address)) {
    graph_memory_free(address, position);
    return CUDA_SUCCESS;
  }
  Pool *pool = pool_holding(address);
  return pool ? pool_free(pool, address, position) : frees_add(address, position);
}
