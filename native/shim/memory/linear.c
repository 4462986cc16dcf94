/* Plain, pitched and managed memory, and the two ways to free any pointer. */
#include "accounts/slice.h"
#include "memory.h"
#include "swap/swap.h"

/* An empty request is the driver's to reject. */
static struct pending_allocation pending_for(int64_t bytes, bool managed) {
  return (struct pending_allocation){bytes ? charges_current_card() : NULL,
                                     managed ? bytes : round_up(bytes, PAGE_BYTES), managed};
}

static CUresult settle(CUresult result, const struct pending_allocation *pending,
                       const CUdeviceptr *address, size_t size) {
  if (!pending->card) return result;
  CUcontext context = NULL;
  driver.cuCtxGetCurrent(&context);
  charges_lock();
  if (result == CUDA_SUCCESS) {
    int kind = pending->managed ? ALLOCATION_MANAGED : ALLOCATION_PLAIN;
    allocations_add(kind, *address, bounded(size), context, pending->card);
  }
  charges_release(pending);
  charges_unlock(pending->card);
  return slice_answered(pending->card, result);
}

/* A small allocation usually fits in a page that is already held, and then changes no figure. */
static CUresult allocate_unreserved(struct card *card, CUdeviceptr *out, size_t size) {
  CUresult result = driver.cuMemAlloc_v2(out, size);
  if (result != CUDA_SUCCESS) return slice_answered(card, result);
  CUcontext context = NULL;
  driver.cuCtxGetCurrent(&context);
  charges_lock();
  int64_t before = card->settled;
  allocations_add(ALLOCATION_PLAIN, *out, bounded(size), context, card);
  int64_t growth = card->settled - before;
  card->raised += (uint64_t)max_ns(growth, 0);
  charges_unlock(growth ? card : NULL);
  return result;
}

CUresult linear_allocate(CUdeviceptr *out, size_t size) {
  struct pending_allocation pending = pending_for(bounded(size), false);
  if (pending.card && size < PAGE_BYTES && slice_is_roomy(pending.card)) {
    return allocate_unreserved(pending.card, out, size);
  }
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  return settle(swap_allocate(pending.card, out, size), &pending, out, size);
}

CUresult linear_allocate_pitched(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                                 unsigned element) {
  int64_t row = round_up(bounded(width), PITCH_ALIGNMENT);
  struct pending_allocation pending = pending_for(product((uint64_t)row, height), false);
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = swap_allocate_pitched(pending.card, out, pitch, width, height, element);
  return settle(result, &pending, out, result == CUDA_SUCCESS ? *pitch * height : 0);
}

/* Charged in full to the current card, wherever it comes to lie: nothing tells us when it moves. */
CUresult linear_allocate_managed(CUdeviceptr *out, size_t size, unsigned flags) {
  struct pending_allocation pending = pending_for(bounded(size), true);
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  return settle(driver.cuMemAllocManaged(out, size, flags), &pending, out, size);
}

/* The pointer is forgotten first, since another thread may be given it as soon as it is free.
 */
static bool begin_free(CUdeviceptr address, struct entry *allocation,
                       struct pending_allocation *pending) {
  charges_lock();
  bool known = allocations_take(address, false, allocation, pending);
  charges_unlock(known && pending->bytes ? pending->card : NULL);
  return known;
}

static CUresult end_free(CUresult result, const struct entry *allocation,
                         const struct pending_allocation *pending, bool at_once) {
  if (result == CUDA_SUCCESS && !pending->bytes) return result;
  charges_lock();
  if (result != CUDA_SUCCESS) allocations_put_back(allocation);
  if (result != CUDA_SUCCESS || at_once) {
    charges_release(pending);
  } else {
    charges_let_go(pending);
  }
  charges_unlock(pending->card);
  return result;
}

CUresult linear_free(CUdeviceptr address) {
  struct entry allocation;
  struct pending_allocation pending;
  if (!begin_free(address, &allocation, &pending)) return swap_free(address);
  CUresult result = allocation.kind == ALLOCATION_POOLED ? POOLS_MAY_SHRINK(swap_free(address))
                                                         : swap_free(address);
  return end_free(result, &allocation, &pending, true);
}

CUresult linear_free_async(CUdeviceptr address, CUstream stream) {
  struct entry allocation;
  struct pending_allocation pending;
  if (!begin_free(address, &allocation, &pending)) return swap_free_async(address, stream);
  CUresult result = swap_free_async(address, stream);
  if (result == CUDA_SUCCESS) frees_note(stream);
  return end_free(result, &allocation, &pending, false);
}
