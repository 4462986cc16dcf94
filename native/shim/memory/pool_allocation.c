/* Stream-ordered allocation. Only a pool's growth costs anything, and the driver grows a pool only
 * once it has put its wholly idle chunks to use. */
#include "accounts/slice.h"
#include "pools.h"
#include "swap/pool_cache.h"
#include "swap/swap.h"

struct request {
  CUdeviceptr *out;
  size_t size;
  CUmemoryPool handle; /* NULL for the current pool of the stream's device */
  CUstream stream;
};

static CUresult forward(const struct request *request) {
  return request->handle ? driver.cuMemAllocFromPoolAsync(request->out, request->size,
                                                          request->handle, request->stream)
                         : driver.cuMemAllocAsync(request->out, request->size, request->stream);
}

/* A small request may fit between others, and being wrong about that costs one chunk for a moment.
 */
static int64_t expected_growth(const struct pool *pool, int64_t size, bool hopeful) {
  if (hopeful && size <= CHUNK_BYTES && size <= pool->reserved - pool->used) return 0;
  return max_ns(round_up(size, CHUNK_BYTES) - max_ns(pool->reserved - pool->pinned, 0), 0);
}

/* NULL under capture, where an allocation is only a node of a graph. */
static struct pool *pool_of(const struct request *request) {
  CUmemoryPool handle = request->handle;
  if (driver_is_capturing(request->stream)) return NULL;
  if (handle) return pools_find(handle);
  struct card *card = charges_stream_card(request->stream);
  if (!card) return NULL;
  int mode = driver_relax();
  CUresult failed =
      pools_found_on(driver.cuDeviceGetMemPool(&handle, card->device), &handle, card->device);
  driver_restore(mode);
  return failed ? NULL : pools_find(handle);
}

static void hold(struct pool *pool, const struct request *request) {
  allocations_add(ALLOCATION_POOLED, *request->out, bounded(request->size), pool, pool->card);
}

static bool hold_if_backed(struct pool *pool, const struct request *request) {
  charges_lock();
  bool backed = pool->handle && pool_is_backed(pool, *request->out, bounded(request->size));
  if (backed) hold(pool, request);
  charges_unlock(NULL);
  return backed;
}

/* False if the pool grew by more than was reserved, and the slice cannot take that. */
static bool settle(struct pool *pool, const struct request *request,
                   const struct pending_allocation *pending, CUresult result) {
  charges_lock();
  int64_t growth = pool_restate(pool);
  if (result == CUDA_SUCCESS) {
    if (!pool_is_backed(pool, *request->out, bounded(request->size))) pool->era++;
    hold(pool, request);
  }
  charges_release(pending);
  charges_unlock(pool->card);
  if (!request->handle) pools_last_used = pool;
  return result != CUDA_SUCCESS || growth <= pending->bytes || slice_holds(pool->card);
}

/* Idle chunks may be waiting on other streams. A full card would wait for those too. */
static void take_back(struct pool *pool, const struct request *request) {
  int mode = driver_relax();
  linear_free_async(*request->out, request->stream);
  driver_restore(mode);
  room_reclaim(pool->card);
  *request->out = 0;
}

static bool reserve_growth(struct pool *pool, int64_t size, bool hopeful,
                           struct pending_allocation *pending) {
  *pending =
      (struct pending_allocation){pool->card, expected_growth(pool, size, hopeful), pool->managed};
  if (!pending->bytes || slice_try(pending)) return true;
  bool reclaimed = room_reclaim(pool->card);
  pending->bytes = expected_growth(pool, size, false);
  return reclaimed && slice_try(pending);
}

static CUresult allocate_with_care(struct pool *pool, const struct request *request, bool hopeful) {
  int64_t size = bounded(request->size);
  struct pending_allocation pending;
  if (!reserve_growth(pool, size, hopeful, &pending))
    return slice_refuse(pool->card, size, pool->managed);
  CUresult result = slice_answered(pool->card, forward(request));
  if (settle(pool, request, &pending, result)) return result;
  take_back(pool, request);
  return hopeful ? allocate_with_care(pool, request, false)
                 : slice_refuse(pool->card, size, pool->managed);
}

static CUresult allocate_swappable(const struct pool *pool, const struct request *request) {
  if (pool_cache_reuse(pool->handle, request->out, request->size, request->stream)) {
    return CUDA_SUCCESS;
  }
  struct pending_allocation pending = {pool->card,
                                       round_up(bounded(request->size), SMALLEST_REGION), false};
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = pool_cache_grow(pool->handle, request->out, request->size, &pending);
  if (result) swap_reclaim(pool->card); /* for the next try */
  return slice_answered(pool->card, result);
}

static CUresult allocate(const struct request *request) {
  if (!request->size || !request->out || !driver.complete) return forward(request);
  if (request->size >= SMALLEST_REGION && link_limits() & GW_HAS_SWAP) {
    const struct pool *pool = pool_of(request);
    if (pool && !pool->is_special && swap_is_on(pool->card))
      return allocate_swappable(pool, request);
  }
  /* Finding a stream's pool takes several driver calls. A small request is tried on the guess that
   * it is the last one used, and the address then shows whether that was right. */
  struct pool *likely = request->handle ? pools_find(request->handle) : pools_last_used, *pool;
  int64_t size = bounded(request->size);
  if (!likely || size > CHUNK_BYTES || expected_growth(likely, size, true)) {
    pool = pool_of(request);
    return pool ? allocate_with_care(pool, request, true) : forward(request);
  }
  CUresult result = forward(request);
  if (result != CUDA_SUCCESS) return slice_answered(likely->card, result);
  if (hold_if_backed(likely, request)) return result;
  pool = pool_of(request);
  if (!pool ||
      settle(pool, request, &(struct pending_allocation){pool->card, 0, pool->managed}, result))
    return result;
  take_back(pool, request);
  return allocate_with_care(pool, request, false);
}

CUresult pools_allocate(CUdeviceptr *out, size_t size, CUstream stream) {
  return allocate(&(struct request){out, size, NULL, stream});
}

CUresult pools_allocate_from(CUdeviceptr *out, size_t size, CUmemoryPool handle, CUstream stream) {
  if (!handle) return driver.cuMemAllocFromPoolAsync(out, size, handle, stream);
  return allocate(&(struct request){out, size, handle, stream});
}
