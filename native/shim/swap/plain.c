/* Plain and pitched memory as regions: how they are made, opened to peers, and freed. */
#include "drain.h"
#include "pool_cache.h"
#include "swap.h"

static bool for_a_moment(int64_t since) { return now_ns() - since < MILLISECOND; }
static bool for_a_while(int64_t since) { return now_ns() - since < 3 * SECOND; }

static bool is_swappable(struct card *card, size_t size) {
  return size >= SMALLEST_REGION && card && swap_is_on(card);
}

CUresult swap_allocate(struct card *card, CUdeviceptr *out, size_t size) {
  if (!out || !is_swappable(card, size)) return driver.cuMemAlloc_v2(out, size);
  struct region *region;
  blocks_lock();
  CUresult result = regions_create(card, size, &region);
  if (!result) {
    driver.cuCtxGetCurrent(&region->context);
    *out = region->address;
  }
  blocks_unlock();
  return result;
}

CUresult swap_allocate_pitched(struct card *card, CUdeviceptr *out, size_t *pitch, size_t width,
                               size_t height, unsigned element) {
  size_t row = (size_t)round_up(bounded(width), PITCH_ALIGNMENT);
  size_t size = (size_t)product(row, height);
  bool is_valid = out && pitch && (element == 4 || element == 8 || element == 16);
  if (!is_valid || !is_swappable(card, size)) {
    return driver.cuMemAllocPitch_v2(out, pitch, width, height, element);
  }
  *pitch = row;
  return swap_allocate(card, out, size);
}

/* If there is one, the blocks' lock is held. */
static struct region *lock_region(CUdeviceptr address) {
  if (!door_in_use) return NULL;
  blocks_lock();
  struct region *region = regions_at(address);
  if (region && region->address == address && !region->opened) return region;
  blocks_unlock();
  return NULL;
}

/* Like the driver's, it waits for the work that may be using the memory. */
CUresult swap_free(CUdeviceptr address) {
  struct region *region = lock_region(address);
  if (!region) return driver.cuMemFree_v2(address);
  struct pending_allocation going = {0};
  if (region->cache) {
    charges_lock();
    going = charges_reopen(region->card, (int64_t)region->size, false);
    charges_unlock(going.card);
    pool_cache_disown(region);
  }
  regions_discard(region);
  CUresult result = regions_collect(drain_for_ever);
  blocks_unlock();
  if (going.card) {
    charges_lock();
    charges_release(&going);
    charges_unlock(going.card);
  }
  return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

CUresult swap_free_async(CUdeviceptr address, CUstream stream) {
  struct region *region = lock_region(address);
  if (!region) return driver.cuMemFreeAsync(address, stream);
  CUresult result = CUDA_SUCCESS;
  if (driver_is_capturing(stream)) {
    result = CUDA_ERROR_INVALID_VALUE; /* A graph can free only what a graph allocated. */
  } else if (region->cache) {
    result = pool_cache_free(region, stream);
  } else {
    regions_discard(region);
  }
  blocks_unlock();
  return result;
}

static bool collect_discarded(bool (*is_patient)(int64_t since)) {
  if (!regions_discarded) return false;
  blocks_lock();
  CUresult result = regions_collect(is_patient);
  blocks_unlock();
  return result != CUDA_ERROR_NOT_READY;
}

CUresult swap_waited(CUresult result) {
  if (pool_cache_idle) pool_cache_trim_to_thresholds();
  collect_discarded(for_a_moment);
  return result;
}

bool swap_reclaim(struct card *card) {
  bool freed = collect_discarded(for_a_while);
  return pool_cache_reclaim(card) || freed;
}

static CUresult open_to(struct card *card, CUdevice peer) {
  if (!card) return CUDA_SUCCESS;
  blocks_lock();
  CUresult result = regions_open_to(card, peer);
  blocks_unlock();
  return result;
}

/* Access is never taken away again, since no correct program can tell. */
CUresult swap_peer_enabled(CUresult result, CUcontext peer) {
  const struct card *user = result ? NULL : charges_current_card();
  if (!user || driver.cuCtxPushCurrent_v2(peer)) return result;
  struct card *card = charges_current_card();
  driver.cuCtxPopCurrent_v2(&peer);
  return open_to(card, user->device);
}

CUresult swap_pool_access_set(CUresult result, struct card *card, const CUmemAccessDesc *access,
                              size_t count) {
  for (size_t i = 0; i < count && !result; i++) {
    if (access[i].flags) result = open_to(card, device_at(access[i].location));
  }
  return result;
}

/* With no door there are no blocks, and so a tenant without swap takes no lock. */
static _Thread_local bool holds_blocks;

void swap_context_may_end(void) {
  if (!(holds_blocks = door_in_use)) return;
  drain_before_context_ends();
  blocks_lock();
}

void swap_context_may_end_no_more(void) {
  if (!holds_blocks) return;
  blocks_unlock();
  drain_let_contexts_go();
}

static void end_blocks(struct card *card, CUcontext context) {
#define HAS_ENDED(owner, own_card) \
  (context ? (owner) == context : (owner) && (own_card) == card && drain_is_primary(owner))
  struct region *ended = NULL;
  FOR_EACH_BLOCK(block) {
    struct region *region = block->region;
    if (HAS_ENDED(block->host.pinned_in, block->card)) block->host.pinned_in = NULL;
    if (!region) continue;
    if (HAS_ENDED(region->freed_in, region->freed_on_card)) {
      region->freed = NULL;
      region->freed_in = NULL;
    }
    if (region->is_freed || !HAS_ENDED(region->context, region->card)) continue;
    region->is_freed = true;
    region->next_freed = ended;
    ended = region;
  }
  for (struct region *region; (region = ended);) {
    ended = region->next_freed;
    regions_destroy(region);
  }
#undef HAS_ENDED
}

void swap_context_ended(struct card *card, CUcontext context) {
  if (holds_blocks) end_blocks(card, context);
  drain_context_ended(card, context);
}
