/* Making, finding, tuning and destroying pools. */
#include <stdlib.h>

#include "pool.h"

enum {
  FIRST_REUSE_POLICY = 1,
  RELEASE_THRESHOLD = 4,
  RESERVED_CURRENT,
  RESERVED_HIGH,
  USED_CURRENT,
  USED_HIGH,
};

static Pool *pools;
static Pool *chosen_pools[MAX_CARDS]; /* NULL for the default. */

CUresult pool_check_handle(const Pool *handle) {
  const Pool *pool = pools;
  while (pool && pool != handle) pool = pool->next;
  return pool && !pool->destroyed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

Pool *pool_holding(CUdeviceptr address) {
  Pool *pool = pools;
  while (pool && address - pool->addresses.start >= pool->addresses.size) pool = pool->next;
  return pool;
}

static void delete_spent_pools(void) {
  for (Pool **link = &pools; *link;) {
    Pool *pool = *link;
    if (pool->destroyed && !pool->reserved) {
      *link = pool->next;
      pool_delete(pool);
    } else {
      link = &pool->next;
    }
  }
}

CUresult pools_observe_frees(void) {
  for (Pool *pool = pools; pool; pool = pool->next) {
    pool_observe_frees(pool);
    TRY(pool_shrink(pool, pool->release_threshold));
  }
  delete_spent_pools();
  return CUDA_SUCCESS;
}

static CUresult create(MemoryLocation location, int type, Pool **created) {
  if (type != ALLOCATION_PINNED && type != ALLOCATION_MANAGED) return CUDA_ERROR_INVALID_VALUE;
  CUdevice device;
  TRY(device_locate(location, &device));
  Pool *pool = malloc(sizeof *pool);
  if (!pool) return CUDA_ERROR_OUT_OF_MEMORY;
  *pool = (Pool){.next = pools,
                 .device = type == ALLOCATION_MANAGED ? NO_DEVICE : device,
                 .location = location,
                 .reuse_policies = {1, 1, 1}};
  *created = pools = pool;
  return CUDA_SUCCESS;
}

static CUresult default_pool(MemoryLocation location, int type, Pool **found) {
  static Pool *defaults[MAX_CARDS + 1][2]; /* The host's come first. */
  if (type != ALLOCATION_PINNED && type != ALLOCATION_MANAGED) return CUDA_ERROR_INVALID_VALUE;
  CUdevice device;
  TRY(device_locate(location, &device));
  Pool **pool = &defaults[device - NO_DEVICE][type == ALLOCATION_MANAGED];
  if (!*pool) TRY(create(location, type, pool));
  (*pool)->is_default = true;
  *found = *pool;
  return CUDA_SUCCESS;
}

CUresult pool_current(CUdevice device, Pool **pool) {
  TRY(device_card(device, NULL));
  if ((*pool = chosen_pools[device])) return CUDA_SUCCESS;
  return default_pool((MemoryLocation){LOCATION_DEVICE, device}, ALLOCATION_PINNED, pool);
}

CUresult cuMemGetDefaultMemPool(Pool **pool, MemoryLocation *location, int type) {
  ENTER();
  return pool && location ? default_pool(*location, type, pool) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetDefaultMemPool(Pool **pool, CUdevice device) {
  return cuMemGetDefaultMemPool(pool, &(MemoryLocation){LOCATION_DEVICE, device},
                                ALLOCATION_PINNED);
}

CUresult cuDeviceGetMemPool(Pool **pool, CUdevice device) {
  ENTER();
  return pool ? pool_current(device, pool) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceSetMemPool(CUdevice device, Pool *pool) {
  ENTER();
  TRY(device_card(device, NULL));
  TRY(pool_check_handle(pool));
  if (pool->device != device) return CUDA_ERROR_INVALID_VALUE;
  chosen_pools[device] = pool;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(Pool **pool, const PoolProperties *properties) {
  ENTER();
  if (!pool || !properties) return CUDA_ERROR_INVALID_VALUE;
  TRY(capture_check_unsafe_call());
  TRY(create(properties->location, properties->type, pool));
  (*pool)->handle_types = properties->handle_types;
  (*pool)->max_size = MIN(properties->max_size, SERVER_ADDRESSES);
  return CUDA_SUCCESS;
}

static CUresult check_use(const Pool *pool) {
  TRY(pool_check_handle(pool));
  return capture_check_unsafe_call();
}

CUresult cuMemPoolDestroy(Pool *pool) {
  ENTER();
  TRY(check_use(pool));
  if (pool->is_default) return CUDA_ERROR_INVALID_VALUE;
  if (pool->device != NO_DEVICE && chosen_pools[pool->device] == pool) {
    chosen_pools[pool->device] = NULL;
  }
  pool->destroyed = true;
  pool->release_threshold = 0;
  TRY(pool_shrink(pool, 0));
  delete_spent_pools();
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(Pool *pool, size_t kept_bytes) {
  ENTER();
  TRY(check_use(pool));
  return pool_shrink(pool, round_up(MIN(kept_bytes, pool->reserved), CHUNK_BYTES));
}

CUresult cuMemPoolSetAccess(Pool *pool, const AccessDescriptor *descriptors, size_t count) {
  ENTER();
  TRY(check_use(pool));
  if (!descriptors) return CUDA_ERROR_INVALID_VALUE;
  TRY(pool_take_addresses(pool));
  for (size_t i = 0; i < count; i++) {
    CUdevice device;
    TRY(device_of_access(&descriptors[i], &device));
    int flags = descriptors[i].flags;
    if (device == pool->device && flags != ACCESS_READ_WRITE) return CUDA_ERROR_INVALID_DEVICE;
    TRY(device_set_access(device, pool->addresses.start, flags));
  }
  return CUDA_SUCCESS;
}

static bool is_reuse_policy(int attribute) {
  return attribute >= FIRST_REUSE_POLICY && attribute < RELEASE_THRESHOLD;
}

CUresult cuMemPoolGetAttribute(Pool *pool, int attribute, void *value) {
  ENTER();
  TRY(check_use(pool));
  if (!value || attribute < FIRST_REUSE_POLICY || attribute > USED_HIGH) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const uint64_t figures[] = {
      [RELEASE_THRESHOLD] = pool->release_threshold,
      [RESERVED_CURRENT] = pool->reserved,
      [RESERVED_HIGH] = pool->reserved_high,
      [USED_CURRENT] = pool->used,
      [USED_HIGH] = pool->used_high,
  };
  if (is_reuse_policy(attribute)) {
    *(int *)value = pool->reuse_policies[attribute - FIRST_REUSE_POLICY];
  } else {
    *(uint64_t *)value = figures[attribute];
  }
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(Pool *pool, int attribute, void *value) {
  ENTER();
  TRY(check_use(pool));
  if (!value) return CUDA_ERROR_INVALID_VALUE;
  if (is_reuse_policy(attribute)) {
    pool->reuse_policies[attribute - FIRST_REUSE_POLICY] = *(int *)value;
  } else if (attribute == RELEASE_THRESHOLD) {
    pool->release_threshold = *(uint64_t *)value;
  } else if (attribute == RESERVED_HIGH && *(uint64_t *)value == 0) {
    pool->reserved_high = pool->reserved;
  } else if (attribute == USED_HIGH && *(uint64_t *)value == 0) {
    pool->used_high = pool->used;
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}
