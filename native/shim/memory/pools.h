/* Memory pools. A pool is charged for what it has reserved, which is what NVML shows. */
#ifndef GPUWARDEN_POOLS_H
#define GPUWARDEN_POOLS_H

#include "memory.h"

/* Chunks are indexed by address, modulo 2 TiB. A pool's addresses span twice its card's memory. */
enum { POOL_CHUNKS = 1 << 16 };

/* Records are reused but never freed, so a pointer to one is always safe to read. */
struct pool {
  struct pool *next;
  _Atomic(CUmemoryPool) handle; /* NULL once destroyed */
  struct card *card;
  bool managed;
  bool is_special; /* it can be exported, or has a size or use that only the driver can keep to */
  /* Bytes held by the pool, in chunks that live allocations touch, and in those allocations. They
   * change under charges_lock. */
  _Atomic int64_t reserved, pinned, used;
  uint32_t era; /* rises whenever the driver may have moved or released an idle chunk */
  struct chunk {
    uint32_t users, backed_in;
  } chunks[POOL_CHUNKS];
};

extern struct pool *_Atomic pools_last_used;

/* NULL for a pool that costs no device memory. */
struct pool *pools_find(CUmemoryPool handle);

/* Trims the card's pools. True if that freed anything. */
bool pools_reclaim(struct card *card);
void pools_forget_all(void);

/* The rest need charges_lock. */
void pool_use(struct pool *pool, uint64_t address, int64_t size, int change);
bool pool_is_backed(const struct pool *pool, uint64_t address, int64_t size);

/* Asks the driver what the pool holds, and returns by how much that has risen. */
int64_t pool_restate(struct pool *pool);

#endif
