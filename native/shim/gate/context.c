#include "context.h"

#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "owner.h"
#include "timing.h"

enum { CONTEXTS = 64 };
/* Far longer than any call that we make under the lock, unless the driver is holding it up. */
#define LOCK_PATIENCE (100 * MILLISECOND)

/* Entries are reused but never freed, so a pointer to one is always safe to lock. */
static struct context *_Atomic contexts[CONTEXTS];

#define FOR_EACH_CONTEXT(each)                                                                  \
  for (struct context *_Atomic *at = contexts, *each; at < contexts + CONTEXTS && (each = *at); \
       at++)

static struct context *find(CUcontext handle) {
  FOR_EACH_CONTEXT(context) {
    if (context->handle == handle) return context;
  }
  return NULL;
}

static struct context *add(CUcontext handle) {
  for (int index = 0; index < CONTEXTS; index++) {
    if (!contexts[index]) {
      struct context *fresh = calloc(1, sizeof *fresh), *rival = NULL;
      if (!fresh) return NULL;
      pthread_mutex_init(&fresh->lock, NULL);
      if (!atomic_compare_exchange_strong(&contexts[index], &rival, fresh)) free(fresh);
    }
    struct context *context = contexts[index];
    CUcontext taken = NULL;
    if (atomic_compare_exchange_strong(&context->handle, &taken, handle) || taken == handle) {
      return context;
    }
  }
  return NULL;
}

static bool lock_soon(struct context *context) {
  if (pthread_mutex_trylock(&context->lock) == 0) return true;
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  struct timespec deadline = to_timespec(wall.tv_sec * SECOND + wall.tv_nsec + LOCK_PATIENCE);
  return pthread_mutex_timedlock(&context->lock, &deadline) == 0;
}

struct context *context_lock(CUcontext handle) {
  struct context *context = find(handle);
  if (!context) context = add(handle);
  return context && lock_soon(context) ? context : NULL;
}

void context_unlock(struct context *context) { pthread_mutex_unlock(&context->lock); }

/* Only when the card will write to them no more. */
static void release_streams(struct context_state *state) {
  while (state->stream_count) owner_release(state->streams[--state->stream_count].shown);
}

/* The driver reuses the handle of a destroyed context, whose events and mappings are gone. */
static bool verify(struct context *context) {
  struct context_state *state = &context->state;
  unsigned long long id;
  if (driver.cuCtxGetId(context->handle, &id)) return false;
  if (state->known && state->id == id) return true;
  release_streams(state);
  memset(state, 0, sizeof *state);
  state->id = id;
  return state->known = !driver.cuCtxGetDevice(&state->device) &&
                        !driver.cuDeviceGetUuid(&state->uuid, state->device) &&
                        !driver.cuEventCreate(&state->probe, 0);
}

static bool follow_pages(struct context_state *state) {
  const struct pages *pages = link_pages;
  if (!pages) return false;
  if (!state->pages || state->pages->counters_file.inode != pages->counters_file.inode) {
    /* What is queued drains through the old gate, which the keeper holds open. */
    state->gate = NULL;
    state->stream_count = 0;
    state->unreachable = false;
  }
  if (state->pages != pages || state->gpu < 0) state->gpu = pages_find_gpu(pages, &state->uuid);
  state->pages = pages;
  return true;
}

bool context_begin_visit(struct visit *visit, CUcontext handle) {
  CUcontext current;
  if (!handle || driver.cuCtxGetCurrent(&current)) return false;
  *visit = (struct visit){.capture_mode = driver_relax()};
  visit->pushed = handle != current && !driver.cuCtxPushCurrent_v2(handle);
  if (handle == current || visit->pushed) visit->context = context_lock(handle);
  if (visit->context && verify(visit->context) && follow_pages(&visit->context->state)) {
    visit->state = &visit->context->state;
    return true;
  }
  context_end_visit(visit);
  return false;
}

void context_end_visit(struct visit *visit) {
  CUcontext popped;
  if (visit->context) context_unlock(visit->context);
  if (visit->pushed) driver.cuCtxPopCurrent_v2(&popped);
  driver_restore(visit->capture_mode);
}

void context_check_for_fault(struct context_state *state) {
  if (driver.cuEventQuery(state->probe) == CUDA_SUCCESS) return;
  state->faulted = true;
  release_streams(state);
}

void context_forget_stream(CUstream handle) {
  FOR_EACH_CONTEXT(context) {
    bool locked = lock_soon(context); /* If it can be had, nobody is marking the stream now. */
    for (int i = 0; i < context->state.stream_count; i++) {
      CUstream expected = handle;
      atomic_compare_exchange_strong(&context->state.streams[i].handle, &expected, NULL);
    }
    if (locked) context_unlock(context);
  }
}

static void drop(struct context *context) {
  if (!lock_soon(context)) return; /* Then its id shows the change. */
  release_streams(&context->state);
  context->state.known = false;
  context->state.pages = NULL;
  context->handle = NULL;
  context_unlock(context);
}

void context_drop(CUcontext handle) {
  struct context *context = handle ? find(handle) : NULL;
  if (context) drop(context);
}

void context_drop_primary(CUdevice device, bool (*is_primary)(CUcontext)) {
  FOR_EACH_CONTEXT(context) {
    CUcontext handle = context->handle;
    if (handle && context->state.device == device && is_primary(handle)) drop(context);
  }
}

void context_forget_all(void) {
  for (int index = 0; index < CONTEXTS; index++) contexts[index] = NULL;
}
