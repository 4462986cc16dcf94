/* Where a pool puts an allocation, and which of its chunks have memory behind them. */
#include "pool.h"

#include <stdlib.h>

typedef struct {
  size_t first, end;
} ChunkSpan;

static ChunkSpan chunks_of(const Pool *pool, Range range) {
  uint64_t offset = range.start - pool->addresses.start;
  return (ChunkSpan){offset / CHUNK_BYTES, (offset + range.size - 1) / CHUNK_BYTES + 1};
}

static Range range_of(const Pool *pool, size_t chunk) {
  return (Range){.start = pool->addresses.start + chunk * CHUNK_BYTES, .size = CHUNK_BYTES};
}

static bool overlap(const Range *a, const Range *b) {
  return a->start < range_end(b) && b->start < range_end(a);
}

/* A free in the range that `stream` would have to wait for. With no stream, any pending one. */
static const PendingFree *obstacle(const Pool *pool, Range range, CUstream stream) {
  for (const PendingFree *pending = pool->pending; pending; pending = pending->next) {
    if (stream && pending->position.row == stream->row) continue;
    if (overlap(&pending->range, &range)) return pending;
  }
  return NULL;
}

static void forget_reached_frees(Pool *pool) {
  for (PendingFree **link = &pool->pending; *link;) {
    PendingFree *pending = *link;
    if (link_has_reached(pending->position)) {
      *link = pending->next;
      free(pending);
    } else {
      link = &pending->next;
    }
  }
}

/* Sets the range's start, to 0 if there is no room. */
static void place(Pool *pool, Range *range, CUstream stream) {
  forget_reached_frees(pool);
  uint64_t from = pool->addresses.start;
  while ((range->start = ranges_first_fit(&pool->allocations, from, range_end(&pool->addresses),
                                          range->size, ALLOCATION_ALIGNMENT))) {
    const PendingFree *pending = obstacle(pool, *range, stream);
    if (!pending) return;
    from = range_end(&pending->range);
  }
}

static size_t count_unbacked(const Pool *pool, ChunkSpan span) {
  size_t count = 0;
  for (size_t i = span.first; i < span.end; i++) count += !pool->chunks[i].is_backed;
  return count;
}

static bool can_move(const Pool *pool, size_t chunk, ChunkSpan to, CUstream stream) {
  return pool->chunks[chunk].is_backed && !pool->chunks[chunk].allocation_count &&
         (chunk < to.first || chunk >= to.end) && !obstacle(pool, range_of(pool, chunk), stream);
}

static CUresult set_backed(const Pool *pool, ChunkSpan span, bool is_backed) {
  if (span.first == span.end) return CUDA_SUCCESS;
  Request request = {.kind = REQUEST_SET_BACKED,
                     .address = range_of(pool, span.first).start,
                     .size = (span.end - span.first) * CHUNK_BYTES,
                     .value = is_backed};
  return link_call(request, NULL);
}

/* Moves free chunks to the span, and grows the pool only by what is still missing. */
static CUresult back(Pool *pool, ChunkSpan span, CUstream stream) {
  size_t missing = count_unbacked(pool, span), moved = 0;
  for (size_t i = 0; i < pool->chunks_end && moved < missing; i++) {
    moved += can_move(pool, i, span, stream);
  }
  uint64_t growth = (missing - moved) * CHUNK_BYTES;
  if (pool->max_size && pool->reserved + growth > round_up(pool->max_size, CHUNK_BYTES)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  TRY(device_charge(pool->device, growth));
  pool->reserved += growth;
  pool->reserved_high = MAX(pool->reserved_high, pool->reserved);
  for (size_t i = 0; moved; i++) {
    if (!can_move(pool, i, span, stream)) continue;
    pool->chunks[i] = (Chunk){0};
    moved--;
  }
  for (size_t i = span.first; i < span.end; i++) pool->chunks[i].is_backed = true;
  pool->chunks_end = MAX(pool->chunks_end, span.end);
  return missing ? set_backed(pool, span, true) : CUDA_SUCCESS;
}

CUresult pool_take_addresses(Pool *pool) {
  if (pool->chunks) return CUDA_SUCCESS;
  Range addresses = {0};
  TRY(addresses_take_for_device(pool->device, &addresses));
  if (!(pool->chunks = calloc(addresses.size / CHUNK_BYTES, sizeof *pool->chunks))) {
    addresses_shrink(addresses.start, 0);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  pool->addresses = addresses;
  return CUDA_SUCCESS;
}

CUresult pool_allocate(Pool *pool, uint64_t size, CUstream stream, CUdeviceptr *address) {
  TRY(pool_take_addresses(pool));
  Range range = {.size = size, .item = (void *)addresses_new_buffer_id()};
  place(pool, &range, stream);
  bool may_grow = !range.start || count_unbacked(pool, chunks_of(pool, range));
  if (may_grow && obstacle(pool, pool->addresses, stream)) {
    /* The server has had no reason to look at the other stream, which may have ended long ago. */
    TRY(link_catch_up());
    place(pool, &range, stream);
  }
  if (!range.start) return CUDA_ERROR_OUT_OF_MEMORY;
  ChunkSpan span = chunks_of(pool, range);
  TRY(back(pool, span, stream));
  if (!ranges_add(&pool->allocations, range)) return CUDA_ERROR_OUT_OF_MEMORY;
  for (size_t i = span.first; i < span.end; i++) pool->chunks[i].allocation_count++;
  pool->used += size;
  pool->used_high = MAX(pool->used_high, pool->used);
  *address = range.start;
  return CUDA_SUCCESS;
}

static CUresult add_pending_free(Pool *pool, Range range, Position position) {
  /* Merged, so that a stream which reuses one place behind a long kernel keeps the list short. */
  for (PendingFree *earlier = pool->pending; earlier; earlier = earlier->next) {
    if (earlier->position.row != position.row || !overlap(&earlier->range, &range)) continue;
    uint64_t end = MAX(range_end(&earlier->range), range_end(&range));
    earlier->range.start = MIN(earlier->range.start, range.start);
    earlier->range.size = end - earlier->range.start;
    earlier->position = position;
    return CUDA_SUCCESS;
  }
  PendingFree *pending = malloc(sizeof *pending);
  if (!pending) return CUDA_ERROR_OUT_OF_MEMORY;
  *pending = (PendingFree){pool->pending, range, position};
  pool->pending = pending;
  return CUDA_SUCCESS;
}

CUresult pool_free(Pool *pool, CUdeviceptr address, Position position) {
  Range *range = ranges_starting_at(&pool->allocations, address);
  if (!range) return CUDA_ERROR_INVALID_VALUE;
  if (!link_has_reached(position)) TRY(add_pending_free(pool, *range, position));
  ChunkSpan span = chunks_of(pool, *range);
  for (size_t i = span.first; i < span.end; i++) {
    pool->chunks[i].allocation_count--;
    pool->chunks[i].has_unobserved_free = true;
  }
  pool->used -= range->size;
  ranges_remove(&pool->allocations, range);
  return CUDA_SUCCESS;
}

void pool_observe_frees(Pool *pool) {
  forget_reached_frees(pool);
  for (size_t i = 0; i < pool->chunks_end; i++) {
    if (!obstacle(pool, range_of(pool, i), NULL)) pool->chunks[i].has_unobserved_free = false;
  }
}

CUresult pool_shrink(Pool *pool, uint64_t limit) {
  uint64_t before = pool->reserved;
  ChunkSpan released = {0}; /* The server is told of each run at once. */
  for (size_t i = pool->chunks_end; i-- && pool->reserved > limit;) {
    Chunk *chunk = &pool->chunks[i];
    if (!chunk->is_backed || chunk->allocation_count || chunk->has_unobserved_free) continue;
    chunk->is_backed = false;
    pool->reserved -= CHUNK_BYTES;
    if (released.first != i + 1) {
      TRY(set_backed(pool, released, false));
      released.end = i + 1;
    }
    released.first = i;
  }
  TRY(set_backed(pool, released, false));
  return device_charge(pool->device, pool->reserved - before);
}

void pool_delete(Pool *pool) {
  for (PendingFree *pending; (pending = pool->pending); free(pending))
    pool->pending = pending->next;
  if (pool->chunks) addresses_shrink(pool->addresses.start, 0);
  ranges_clear(&pool->allocations);
  free(pool->chunks);
  free(pool);
}
