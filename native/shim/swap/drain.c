#include "drain.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_rwlock_t lifetimes = PTHREAD_RWLOCK_INITIALIZER;
static lock_t guard;         /* of the rest. No capture begins while it is held. */
static struct table created; /* the contexts that are not primary */
static struct table streams; /* that began a capture, with their contexts and a count */
static atomic_int captures;  /* those, and the ones that are about to begin */

void drain_keep_contexts(void) { pthread_rwlock_rdlock(&lifetimes); }
void drain_before_context_ends(void) { pthread_rwlock_wrlock(&lifetimes); }
void drain_let_contexts_go(void) { pthread_rwlock_unlock(&lifetimes); }

static uint64_t key_of(CUstream stream) {
  static _Thread_local char own_stream;
  return stream == CU_STREAM_PER_THREAD ? (uintptr_t)&own_stream : (uintptr_t)stream;
}

struct entry drain_capture_begins(CUstream stream) {
  CUcontext context = NULL;
  struct card *card = driver.complete ? charges_stream_card(stream) : NULL;
  if (card) driver.cuStreamGetCtx(stream, &context);
  lock_take(&guard);
  captures++;
  lock_drop(&guard);
  return (struct entry){.key = key_of(stream), .size = 1, .owner = context, .card = card};
}

CUresult drain_capture_began(CUresult result, struct entry capture) {
  lock_take(&guard);
  const struct entry *ending = table_find(&streams, capture.key); /* in another thread */
  capture.size += ending ? ending->size : 0;
  if (result) {
    captures--;
  } else {
    table_put(&streams, capture);
  }
  lock_drop(&guard);
  return result;
}

void drain_capture_ended(CUstream stream) {
  if (!captures) return;
  lock_take(&guard);
  struct entry *capture = table_find(&streams, key_of(stream));
  if (capture) captures--;
  if (capture && !--capture->size) table_take(&streams, capture->key, &(struct entry){0});
  lock_drop(&guard);
}

bool drain_is_capturing(void) { return captures > 0; }

void drain_context_created(struct card *card, CUcontext context) {
  lock_take(&guard);
  table_put(&created, (struct entry){.key = (uintptr_t)context, .card = card});
  lock_drop(&guard);
}

static bool ends_with(const struct entry *capture, void *argument) {
  const struct entry *ended = argument;
  bool has_ended = ended->owner ? capture->owner == ended->owner
                                : capture->card == ended->card &&
                                      !table_find(&created, (uintptr_t)capture->owner);
  if (has_ended) captures -= (int)capture->size;
  return has_ended;
}

void drain_context_ended(struct card *card, CUcontext context) {
  lock_take(&guard);
  table_sweep(&streams, ends_with, &(struct entry){.owner = context, .card = card});
  table_take(&created, (uintptr_t)context, &(struct entry){0});
  lock_drop(&guard);
}

bool drain_is_primary(CUcontext context) {
  lock_take(&guard);
  bool was_created = table_find(&created, (uintptr_t)context);
  lock_drop(&guard);
  return !was_created;
}

static bool has_primary(const struct card *card) {
  unsigned flags;
  int active;
  return !driver.cuDevicePrimaryCtxGetState(card->device, &flags, &active) && active;
}

static CUcontext created_on(const struct card *card) {
  CUcontext found = NULL;
  lock_take(&guard);
  for (size_t i = 0; i < created.capacity; i++) {
    const struct entry *entry = &created.entries[i];
    if (entry->key && entry->card == card) found = (CUcontext)(uintptr_t)entry->key;
  }
  lock_drop(&guard);
  return found;
}

bool drain_has_context(struct card *card) { return has_primary(card) || created_on(card); }

static void let_primary_go(const struct borrowed *borrowed) {
  if (borrowed->is_primary) driver.cuDevicePrimaryCtxRelease_v2(borrowed->card->device);
}

CUresult drain_borrow_context(struct card *card, struct borrowed *out) {
  CUcontext own = has_primary(card) ? NULL : created_on(card);
  *out = (struct borrowed){card, own, !own};
  CUresult result =
      own ? CUDA_SUCCESS : driver.cuDevicePrimaryCtxRetain(&out->context, card->device);
  if (!result && (result = driver.cuCtxPushCurrent_v2(out->context))) let_primary_go(out);
  return result;
}

void drain_return_context(const struct borrowed *borrowed) {
  driver.cuCtxPopCurrent_v2(&(CUcontext){NULL});
  let_primary_go(borrowed);
}

/* Needs the guard. */
static CUresult mark_end(CUcontext context, CUevent *event) {
  CUresult result = driver.cuCtxPushCurrent_v2(context);
  if (result) return result;
  result = driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
  if (!result) result = driver.cuCtxRecordEvent(context, *event);
  driver.cuCtxPopCurrent_v2(&context);
  return result;
}

static CUresult mark_ends(uint32_t devices, CUevent *events) {
  CUresult result = CUDA_SUCCESS;
  for (size_t i = 0; i < created.capacity && !result; i++) {
    const struct entry *entry = &created.entries[i];
    if (entry->key && devices >> entry->card->device & 1) {
      result = mark_end((CUcontext)(uintptr_t)entry->key, events++);
    }
  }
  FOR_EACH_CARD(card) {
    CUcontext primary;
    if (result || !(devices >> card->device & 1) || !has_primary(card)) continue;
    if ((result = driver.cuDevicePrimaryCtxRetain(&primary, card->device))) continue;
    result = mark_end(primary, events++);
    driver.cuDevicePrimaryCtxRelease_v2(card->device);
  }
  return result;
}

/* It polls, since a wait in the driver could not be given up. */
CUresult drain(uint32_t devices, bool (*is_patient)(int64_t since)) {
  int64_t since = now_ns();
  int mode = driver_relax();
  drain_keep_contexts();
  lock_take(&guard);
  CUevent *events = calloc(created.count + GW_MAX_GPUS + 1, sizeof *events);
  CUresult result = events && !captures ? mark_ends(devices, events) : CUDA_ERROR_NOT_READY;
  lock_drop(&guard);
  for (CUevent *event = events; event && *event; event++) {
    if (!result) {
      while ((result = driver.cuEventQuery(*event)) == CUDA_ERROR_NOT_READY && is_patient(since)) {
        sleep_ns(clamp_ns((now_ns() - since) / 8, 10 * MICROSECOND, MILLISECOND));
      }
    }
    driver.cuEventDestroy_v2(*event);
  }
  drain_let_contexts_go();
  driver_restore(mode);
  free(events);
  return result;
}

void drain_forget_all(void) {
  pthread_rwlock_init(&lifetimes, NULL);
  lock_drop(&guard);
  created = streams = (struct table){0};
  captures = 0;
}
