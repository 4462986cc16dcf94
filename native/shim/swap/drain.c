#include "drain.h"

#include <pthread.h>
#include <stdlib.h>

#include "accounts/table.h"

static pthread_rwlock_t lifetimes = PTHREAD_RWLOCK_INITIALIZER;
static lock_t guard;         /* of the rest. No capture begins while it is held. */
static struct table created; /* the contexts that are not primary */
static atomic_int captures;

void drain_keep_contexts(void) { pthread_rwlock_rdlock(&lifetimes); }
void drain_before_context_ends(void) { pthread_rwlock_wrlock(&lifetimes); }
void drain_let_contexts_go(void) { pthread_rwlock_unlock(&lifetimes); }

void drain_capture_begins(void) {
  lock_take(&guard);
  captures++;
  lock_drop(&guard);
}

CUresult drain_capture_began(CUresult result) {
  if (result) captures--;
  return result;
}

void drain_capture_ended(void) { captures--; }
bool drain_is_capturing(void) { return captures > 0; }

void drain_context_created(struct card *card, CUcontext context) {
  lock_take(&guard);
  table_put(&created, (struct entry){.key = (uintptr_t)context, .card = card});
  lock_drop(&guard);
}

void drain_context_ended(CUcontext context) {
  lock_take(&guard);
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
  created = (struct table){0};
  captures = 0;
}
