/* The driver's pools cannot give up their pages and keep their addresses. So with swap, a pool's
 * large allocations are regions, and the freed ones wait here to be used again. Regions are charged
 * here, for as long as they exist. Each function takes the blocks' lock, except where it says. */
#ifndef GPUWARDEN_POOL_CACHE_H
#define GPUWARDEN_POOL_CACHE_H

#include "regions.h"

/* False if nothing that fits is free for that stream. */
bool pool_cache_reuse(CUmemoryPool pool, CUdeviceptr *out, size_t size, CUstream stream);
/* It settles `pending`, which is for the size rounded up. */
CUresult pool_cache_grow(CUmemoryPool pool, CUdeviceptr *out, size_t size,
                         const struct pending_allocation *pending);

/* These two need the lock. */
CUresult pool_cache_free(struct region *region, CUstream stream);
void pool_cache_disown(struct region *region);

/* Regions whose last work is done are given back. */
void pool_cache_trim(CUmemoryPool pool, size_t keep);
void pool_cache_trim_to_thresholds(void);
bool pool_cache_reclaim(const struct card *card);
extern atomic_int pool_cache_idle;

/* Each is told the driver's answer. */
CUresult pool_cache_got(CUresult result, CUmemoryPool pool, int attribute, void *value);
CUresult pool_cache_set(CUresult result, CUmemoryPool pool, int attribute);
CUresult pool_cache_destroyed(CUresult result, CUmemoryPool pool);

void pool_cache_forget_all(void);

#endif
