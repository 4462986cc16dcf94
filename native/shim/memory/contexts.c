/* Contexts: room is reserved before one is made, and its memory goes when it does. */
#include "memory.h"
#include "swap/drain.h"
#include "swap/swap.h"

/* For each thread that the card can run, a context takes a 1 KiB stack and about as much again:
 * 528 MiB by this rule on an H200, and 518 by NVML, whose figure then takes over. */
enum { BYTES_A_THREAD = 2048 };

/* Those that are not primary, with their cards. */
static struct table created;

static int64_t expected_size(const struct card *card) {
  return overhead_threads(card) * BYTES_A_THREAD;
}

bool contexts_reserve(CUdevice device, struct pending_allocation *pending) {
  struct card *card = charges_card(device);
  *pending = (struct pending_allocation){card, card ? expected_size(card) : 0, false};
  return room_reserve(pending);
}

CUresult contexts_created(CUresult result, const CUcontext *context,
                          const struct pending_allocation *pending) {
  if (result == CUDA_SUCCESS && pending->card) {
    charges_lock();
    table_put(&created, (struct entry){.key = (uintptr_t)*context, .card = pending->card});
    pending->card->contexts++;
    charges_unlock(NULL);
    drain_context_created(pending->card, *context);
  }
  return overhead_settle(pending, result);
}

bool contexts_primary_is_active(CUdevice device) {
  unsigned flags;
  int active;
  return driver.cuDevicePrimaryCtxGetState(device, &flags, &active) || active;
}

static void note_primary(struct card *card, bool is_there) {
  charges_lock();
  card->contexts += (uint64_t)(is_there - card->has_primary);
  card->has_primary = is_there;
  charges_unlock(card);
}

CUresult contexts_retain(CUcontext *out, CUdevice device) {
  /* Threads that start together make one context between them, and must reserve room for one. */
  struct card *card = charges_card(device);
  if (!card || contexts_primary_is_active(device))
    return driver.cuDevicePrimaryCtxRetain(out, device);
  struct pending_allocation pending = {0};
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  lock_take(&card->making_primary);
  if (contexts_primary_is_active(device) || contexts_reserve(device, &pending)) {
    result = overhead_settle(&pending, driver.cuDevicePrimaryCtxRetain(out, device));
  }
  if (result == CUDA_SUCCESS) note_primary(card, true);
  lock_drop(&card->making_primary);
  return result;
}

static void end_context(struct card *card, bool (*held_by_it)(const struct entry *, void *),
                        void *argument) {
  int64_t size = expected_size(card);
  charges_lock();
  allocations_drop(held_by_it, argument);
  charges_doubt(card, -size);
  charges_unlock(card);
  overhead_forget_kernels();
  frees_forget(NULL);
}

static bool is_owned_by(const struct entry *allocation, void *context) {
  return allocation->owner == context;
}

CUresult contexts_after_destroy(CUresult result, CUcontext context) {
  struct entry entry;
  charges_lock();
  bool ended = result == CUDA_SUCCESS && table_take(&created, (uintptr_t)context, &entry);
  if (ended) entry.card->contexts--;
  charges_unlock(NULL);
  if (ended) {
    end_context(entry.card, is_owned_by, context);
    swap_context_ended(entry.card, context);
  }
  return result;
}

bool contexts_is_primary(CUcontext context) {
  charges_lock();
  bool was_created = table_find(&created, (uintptr_t)context);
  charges_unlock(NULL);
  return !was_created;
}

/* This takes in green contexts, whose memory is their primary context's. */
static bool is_primary_on(const struct entry *allocation, void *card) {
  return allocation->card == card && !table_find(&created, (uintptr_t)allocation->owner);
}

CUresult contexts_released(CUresult result, CUdevice device, bool was_reset) {
  struct card *card = result == CUDA_SUCCESS ? charges_card(device) : NULL;
  if (card && (was_reset || !contexts_primary_is_active(device))) {
    note_primary(card, false);
    end_context(card, is_primary_on, card);
    swap_context_ended(card, NULL);
  }
  return result;
}

void contexts_forget_all(void) { created = (struct table){0}; }
