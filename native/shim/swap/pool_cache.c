#include "pool_cache.h"

#include <stdlib.h>

#include "door.h"

/* Regions are never split, so one is reused for a request that fills at least this much of it. */
#define LEAST_FILL 0.8
/* A pool may hold this many times the most that has been in use. With less, a loop whose sizes
 * differ from phase to phase would make its regions anew in each round. */
#define MOST_RESERVED 1.5
/* As in memory/frees.c: a stream may be waiting for something that this thread has yet to launch.
 */
#define PATIENCE (3 * SECOND)

struct pool_cache {
  struct pool_cache *next;
  CUmemoryPool pool;   /* NULL once it is destroyed */
  struct region *idle; /* newest first */
  int64_t reserved, used, reserved_high, used_high, used_ever;
};

static struct pool_cache *caches;
atomic_int pool_cache_idle;

#define FOR_EACH_CACHE(cache) for (struct pool_cache *cache = caches; cache; cache = cache->next)

static struct pool_cache *find(CUmemoryPool pool) {
  FOR_EACH_CACHE(cache) {
    if (cache->pool == pool && (pool || !cache->reserved)) return cache;
  }
  return NULL;
}

static struct pool_cache *find_or_add(CUmemoryPool pool) {
  struct pool_cache *cache = find(pool);
  if (cache) return cache;
  if (!(cache = find(NULL)) && (cache = malloc(sizeof *cache))) {
    cache->next = caches;
    caches = cache;
  }
  if (cache) *cache = (struct pool_cache){.next = cache->next, .pool = pool};
  return cache;
}

/* An error means that its context will run nothing more. */
static bool is_unused(const struct region *region) {
  int mode = driver_relax();
  bool is_done = !region->freed || driver.cuEventQuery(region->freed) != CUDA_ERROR_NOT_READY;
  driver_restore(mode);
  return is_done;
}

static struct region *unlink_idle(struct region **link) {
  struct region *region = *link;
  *link = region->next_freed;
  pool_cache_idle--;
  return region;
}

static void hand_out(struct region *region, size_t size, CUdeviceptr *out) {
  struct pool_cache *cache = region->cache;
  region->is_freed = false;
  region->asked = size;
  cache->used += (int64_t)size;
  cache->used_high = max_ns(cache->used_high, cache->used);
  cache->used_ever = max_ns(cache->used_ever, cache->used);
  cache->reserved_high = max_ns(cache->reserved_high, cache->reserved);
  *out = region->address;
}

static void forget_event(struct region *region) {
  if (region->freed) driver.cuEventDestroy_v2(region->freed);
  region->freed = NULL;
}

void pool_cache_disown(struct region *region) {
  if (!region->is_freed) region->cache->used -= (int64_t)region->asked;
  region->cache->reserved -= (int64_t)region->size;
  region->cache = NULL;
  forget_event(region);
}

static void destroy(struct region *region) {
  charges_lock();
  struct pending_allocation going = charges_reopen(region->card, (int64_t)region->size, false);
  charges_unlock(going.card);
  pool_cache_disown(region);
  regions_destroy(region);
  charges_lock();
  charges_release(&going);
  charges_unlock(going.card);
}

/* The oldest go first. */
static void trim(struct pool_cache *cache, int64_t keep) {
  while (cache->reserved > keep) {
    struct region **oldest = NULL;
    for (struct region **link = &cache->idle; *link; link = &(*link)->next_freed) {
      if (is_unused(*link)) oldest = link;
    }
    if (!oldest) return;
    destroy(unlink_idle(oldest));
  }
}

static unsigned long long id_of(CUstream stream) {
  unsigned long long id;
  return DRIVER_TRY(cuStreamGetId, stream, &id) ? 0 : id + 1;
}

bool pool_cache_reuse(CUmemoryPool pool, CUdeviceptr *out, size_t size, CUstream stream) {
  size_t needed = (size_t)round_up(bounded(size), SMALLEST_REGION);
  unsigned long long id = id_of(stream);
  blocks_lock();
  struct pool_cache *cache = find(pool);
  struct region **best = NULL;
  for (struct region **link = cache ? &cache->idle : NULL; link && *link;
       link = &(*link)->next_freed) {
    const struct region *region = *link;
    if (region->size < needed || (double)region->size * LEAST_FILL > (double)needed) continue;
    if (best && (*best)->size <= region->size) continue;
    if ((id && region->freed_on == id) || is_unused(region)) best = link;
  }
  if (best) {
    hand_out(unlink_idle(best), size, out);
  } else if (cache) {
    int64_t most_used = max_ns(cache->used_ever, cache->used + (int64_t)needed);
    trim(cache, (int64_t)((double)most_used * MOST_RESERVED) - (int64_t)needed);
  }
  blocks_unlock();
  return best;
}

CUresult pool_cache_grow(CUmemoryPool pool, CUdeviceptr *out, size_t size,
                         const struct pending_allocation *pending) {
  struct region *region = NULL;
  blocks_lock();
  struct pool_cache *cache = find_or_add(pool);
  CUresult result = cache ? regions_create(pending->card, size, &region) : CUDA_ERROR_OUT_OF_MEMORY;
  if (region) {
    region->cache = cache;
    region->pool = pool;
    cache->reserved += (int64_t)region->size;
    hand_out(region, size, out);
  }
  charges_lock();
  if (region) charges_adjust(pending->card, pending->bytes, false);
  charges_release(pending);
  charges_unlock(pending->card);
  blocks_unlock();
  return result;
}

static CUresult mark_free(struct region *region, CUstream stream) {
  CUcontext context;
  CUresult result = driver.cuStreamGetCtx(stream, &context);
  if (!result && region->freed_in != context) forget_event(region);
  if (!result && !region->freed && !(result = driver.cuCtxPushCurrent_v2(context))) {
    result = driver.cuEventCreate(&region->freed, CU_EVENT_DISABLE_TIMING);
    region->freed_on_card = charges_current_card();
    driver.cuCtxPopCurrent_v2(&region->freed_in);
  }
  return result ?: driver.cuEventRecord(region->freed, stream);
}

CUresult pool_cache_free(struct region *region, CUstream stream) {
  struct pool_cache *cache = region->cache;
  CUresult result = mark_free(region, stream);
  if (result) return result;
  region->is_freed = true;
  region->freed_on = id_of(stream);
  region->next_freed = cache->idle;
  cache->idle = region;
  cache->used -= (int64_t)region->asked;
  pool_cache_idle++;
  return result;
}

void pool_cache_trim(CUmemoryPool pool, size_t keep) {
  if (!pool_cache_idle || !pool) return;
  blocks_lock();
  struct pool_cache *cache = find(pool);
  if (cache) trim(cache, bounded(keep));
  blocks_unlock();
}

void pool_cache_trim_to_thresholds(void) {
  int mode = driver_relax();
  blocks_lock();
  FOR_EACH_CACHE(cache) {
    uint64_t keep = 0;
    if (cache->idle && cache->pool) {
      driver.cuMemPoolGetAttribute(cache->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep);
    }
    trim(cache, bounded(keep));
  }
  blocks_unlock();
  driver_restore(mode);
}

bool pool_cache_reclaim(const struct card *card) {
  bool freed = false, is_waiting = pool_cache_idle;
  for (int64_t deadline = now_ns() + PATIENCE; is_waiting && now_ns() < deadline;) {
    is_waiting = false;
    blocks_lock();
    FOR_EACH_CACHE(cache) {
      int64_t before = cache->reserved;
      if (!cache->idle || cache->idle->card != card) continue;
      trim(cache, 0);
      freed |= cache->reserved < before;
      is_waiting |= cache->idle != NULL;
    }
    blocks_unlock();
    if (is_waiting) sleep_ns(200 * MICROSECOND);
  }
  return freed;
}

static int64_t *figure_of(struct pool_cache *cache, int attribute) {
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) return &cache->reserved;
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) return &cache->reserved_high;
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT) return &cache->used;
  return attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH ? &cache->used_high : NULL;
}

CUresult pool_cache_got(CUresult result, CUmemoryPool pool, int attribute, void *value) {
  if (result || !door_in_use) return result;
  blocks_lock();
  struct pool_cache *cache = find(pool);
  const int64_t *figure = cache ? figure_of(cache, attribute) : NULL;
  if (figure) *(uint64_t *)value += (uint64_t)*figure;
  blocks_unlock();
  return result;
}

/* The only figures that can be set are the high marks, which are reset. */
CUresult pool_cache_set(CUresult result, CUmemoryPool pool, int attribute) {
  if (result || !door_in_use) return result;
  blocks_lock();
  struct pool_cache *cache = find(pool);
  if (cache && attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) cache->used_high = cache->used;
  if (cache && attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) {
    cache->reserved_high = cache->reserved;
  }
  blocks_unlock();
  return result;
}

CUresult pool_cache_destroyed(CUresult result, CUmemoryPool pool) {
  if (result || !door_in_use) return result;
  blocks_lock();
  struct pool_cache *cache = find(pool);
  if (cache) {
    cache->pool = NULL;
    trim(cache, 0);
  }
  blocks_unlock();
  return result;
}

void pool_cache_forget_all(void) {
  caches = NULL;
  pool_cache_idle = 0;
}
