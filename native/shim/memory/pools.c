#include "pools.h"

#include <stdlib.h>

struct pool *_Atomic pools_last_used;
static struct pool *_Atomic pools;
static _Atomic int64_t reserved_by_all;

#define FOR_EACH_POOL(pool) for (struct pool *pool = pools; pool; pool = pool->next)
#define FOR_EACH_CHUNK(index, address, size)      \
  for (uint64_t index = (address) >> CHUNK_SHIFT; \
       index <= ((address) + (uint64_t)(size) - 1) >> CHUNK_SHIFT; index++)

/* The lock orders writers, and a locked instruction here would show in every allocation. */
static void add(_Atomic int64_t *figure, int64_t change) {
  atomic_store_explicit(figure, *figure + change, memory_order_relaxed);
}

struct pool *pools_find(CUmemoryPool handle) {
  FOR_EACH_POOL(pool) {
    if (handle && pool->handle == handle) return pool;
  }
  return NULL;
}

static struct pool *vacant_record(void) {
  FOR_EACH_POOL(pool) {
    if (!pool->handle && !pool->used) return pool;
  }
  struct pool *fresh = calloc(1, sizeof *fresh);
  if (fresh) {
    fresh->next = pools;
    pools = fresh;
  }
  return fresh;
}

CUresult pools_found(CUresult result, const CUmemoryPool *handle, const CUmemLocation *location,
                     int type) {
  if (result != CUDA_SUCCESS || !location || pools_find(*handle)) return result;
  bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
  CUdevice device = device_at(*location);
  struct card *card = device < 0 && managed ? charges_current_card() : charges_card(device);
  charges_lock();
  struct pool *pool = card && !pools_find(*handle) ? vacant_record() : NULL;
  if (pool) {
    pool->card = card;
    pool->managed = managed;
    pool->is_special = location->type != CU_MEM_LOCATION_TYPE_DEVICE || managed;
    pool->era++;
    pool->handle = *handle;
  }
  charges_unlock(NULL);
  return result;
}

CUresult pools_found_on(CUresult result, const CUmemoryPool *handle, CUdevice device) {
  CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return pools_found(result, handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult pools_created(CUresult result, const CUmemoryPool *handle,
                       const CUmemPoolProps *properties) {
  if (result != CUDA_SUCCESS) return result;
  pools_found(result, handle, &properties->location, properties->allocType);
  struct pool *pool = pools_find(*handle);
  if (pool) pool->is_special |= properties->handleTypes || properties->maxSize || properties->usage;
  return result;
}

struct card *pools_card(CUmemoryPool handle) {
  const struct pool *pool = pools_find(handle);
  return pool ? pool->card : NULL;
}

void pool_use(struct pool *pool, uint64_t address, int64_t size, int change) {
  int64_t pinned = 0;
  FOR_EACH_CHUNK(index, address, size) {
    struct chunk *chunk = &pool->chunks[index % POOL_CHUNKS];
    pinned += !chunk->users;
    chunk->users += (uint32_t)change;
    pinned -= !chunk->users;
    chunk->backed_in = pool->era;
  }
  add(&pool->pinned, pinned * CHUNK_BYTES);
  add(&pool->used, change * size);
}

bool pool_is_backed(const struct pool *pool, uint64_t address, int64_t size) {
  FOR_EACH_CHUNK(index, address, size) {
    const struct chunk *chunk = &pool->chunks[index % POOL_CHUNKS];
    if (!chunk->users && chunk->backed_in != pool->era) return false;
  }
  return true;
}

static void note_reserved(struct pool *pool, int64_t change) {
  add(&pool->reserved, change);
  add(&reserved_by_all, change);
  if (!pool->managed) pool->card->pooled += change;
  pool->era++;
}

int64_t pool_restate(struct pool *pool) {
  uint64_t reserved;
  if (!pool->handle) return 0;
  int mode = driver_relax();
  CUresult failed = DRIVER_TRY(cuMemPoolGetAttribute, pool->handle,
                               CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
  driver_restore(mode);
  int64_t change = failed ? 0 : bounded(reserved) - pool->reserved;
  if (change) {
    note_reserved(pool, change);
    charges_adjust(pool->card, change, pool->managed);
  }
  return change;
}

/* The driver keeps the memory until the last allocation has been freed and waited for, but will no
 * longer answer for it. */
CUresult pools_destroy(CUmemoryPool handle) {
  charges_lock();
  struct pool *pool = pools_find(handle);
  struct pending_allocation pending = {0};
  if (pool) {
    pool->handle = NULL;
    add(&pool->used, 1); /* keeps the record ours */
    pending = charges_reopen(pool->card, pool->reserved, pool->managed);
    note_reserved(pool, -pending.bytes);
  }
  charges_unlock(pending.card);
  CUresult result = driver.cuMemPoolDestroy(handle);
  if (!pool) return result;
  charges_lock();
  add(&pool->used, -1);
  if (result == CUDA_SUCCESS) {
    charges_let_go(&pending);
  } else {
    pool->handle = handle;
    pool_restate(pool);
    charges_release(&pending);
  }
  charges_unlock(pending.card);
  return result;
}

bool pools_begin_shrinking(void) {
  if (!reserved_by_all) return false;
  charges_lock();
  charges_begin_shrinking();
  charges_unlock(NULL);
  return true;
}

CUresult pools_end_shrinking(CUresult result) {
  charges_lock();
  FOR_EACH_POOL(pool) {
    if (pool->reserved > pool->pinned) pool_restate(pool);
  }
  charges_end_shrinking();
  charges_unlock(NULL);
  return result;
}

bool pools_reclaim(struct card *card) {
  int64_t before = reserved_by_all;
  if (!pools_begin_shrinking()) return false;
  int mode = driver_relax();
  charges_lock(); /* so that no pool is destroyed meanwhile */
  FOR_EACH_POOL(pool) {
    if (pool->handle && pool->card == card && pool->reserved > pool->pinned) {
      driver.cuMemPoolTrimTo(pool->handle, 0);
    }
  }
  charges_unlock(NULL);
  driver_restore(mode);
  pools_end_shrinking(CUDA_SUCCESS);
  return reserved_by_all < before;
}

void pools_forget_all(void) {
  pools = pools_last_used = NULL;
  reserved_by_all = 0;
}
