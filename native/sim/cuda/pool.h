/* Memory pools. The server hears of their chunks, and not of their allocations. */
#ifndef GPUWARDEN_SIM_POOL_H
#define GPUWARDEN_SIM_POOL_H

#include "driver.h"

typedef struct {
  uint32_t allocation_count;
  bool is_backed;
  bool has_unobserved_free;
} Chunk;

/* A free that its stream may not have reached. Until it has, only that stream can reuse it. */
typedef struct PendingFree {
  struct PendingFree *next;
  Range range;
  Position position;
} PendingFree;

struct Pool {
  Pool *next;
  CUdevice device; /* NO_DEVICE if it takes none of a card's memory. */
  MemoryLocation location;
  bool is_default, destroyed;
  int handle_types;
  int reuse_policies[3]; /* Stored, and never acted on. */
  uint64_t max_size, release_threshold;
  uint64_t reserved, reserved_high, used, used_high;
  Range addresses;    /* Taken at the first allocation. */
  Ranges allocations; /* Each item is a buffer id. */
  PendingFree *pending;
  Chunk *chunks;
  size_t chunks_end; /* Past the last chunk ever used. */
};

/* pool.c */
CUresult pool_take_addresses(Pool *pool);
CUresult pool_allocate(Pool *pool, uint64_t size, CUstream stream, CUdeviceptr *address);
CUresult pool_free(Pool *pool, CUdeviceptr address, Position position);
void pool_observe_frees(Pool *pool);
/* Releases what it can, while it holds more than `limit`. */
CUresult pool_shrink(Pool *pool, uint64_t limit);
/* The pool must hold no memory. */
void pool_delete(Pool *pool);

/* pool_handles.c */
CUresult pool_check_handle(const Pool *pool);
CUresult pool_current(CUdevice device, Pool **pool);
/* NULL unless the address is in a pool's range. */
Pool *pool_holding(CUdeviceptr address);
CUresult pools_observe_frees(void);

#endif
