#include "waits.h"

#include <errno.h>
#include <sched.h>

#include "driver.h"
#include "fences.h"
#include "futex.h"

/* For each batch that is left. It is shorter than any full batch. */
#define NAP (50 * MICROSECOND)
/* After that the wait is left to the driver, in case it is we who keep the queue from moving. */
#define LONGEST_STALL SECOND

struct queue waits_look(struct context_state *state, const struct stream_state *only,
                        const uint32_t *newest) {
  struct queue queue = {.gate = state->gate};
  for (const struct stream_state *stream = state->streams;
       stream < state->streams + state->stream_count; stream++) {
    bool in_batch = stream->shown->done != stream->shown->passed;
    uint32_t ahead = fences_ahead(stream);
    queue.anything_runs |= in_batch && (ahead || !stream->launches);
    if (only && stream != only) continue;
    if (newest) ahead = fences_up_to(stream, newest[stream - state->streams]);
    queue.progress += stream->shown->passed;
    queue.is_running |= in_batch && ahead;
    if (ahead > queue.fences) queue.fences = ahead;
  }
  return queue;
}

bool waits_is_spent(struct patience *patience, const struct queue *queue) {
  if (queue->progress != patience->progress) patience->stalled_for = 0;
  patience->progress = queue->progress;
  return patience->stalled_for > LONGEST_STALL;
}

void waits_rest(struct patience *patience, const struct queue *queue, bool may_spin) {
  int64_t began = now_ns();
  if (!patience->since) patience->since = began;
  uint32_t shut = queue->gate->shut;
  if (shut) { /* What it waits for may lie before the fence, so it must look now and then. */
    futex_wait(&queue->gate->shut, shut,
               clamp_ns((began - patience->since) / 8, MILLISECOND, HEARTBEAT));
  } else if (may_spin) {
    sched_yield();
  } else {
    sleep_ns(clamp_ns(queue->fences * NAP, NAP, MILLISECOND));
  }
  if (!shut || queue->anything_runs) patience->stalled_for += now_ns() - began;
}

/* Other threads' streams are left alone, since one may begin a capture at any time. */
static void end_batches(struct context_state *state, CUstream only) {
  for (int i = 0; i < state->stream_count; i++) {
    struct stream_state *stream = &state->streams[i];
    CUstream handle = stream->handle;
    bool is_meant =
        only ? stream == fences_find(state, only) : pthread_equal(stream->thread, pthread_self());
    if (is_meant) stream->shown->awaited = stream->shown->begun;
    if (is_meant && handle && stream->launches && !driver_is_capturing(handle)) {
      fences_end_batch(state, stream);
    }
  }
}

/* A nap would add to the latency of a program that has chosen to spin. */
static bool driver_would_spin(void) {
  unsigned flags;
  return !DRIVER_TRY(cuCtxGetFlags, &flags) && !(flags & CU_CTX_SCHED_BLOCKING_SYNC);
}

static void wait_at_gate(CUcontext context, CUstream only, CUevent until) {
  int saved_errno = errno;
  struct visit visit;
  struct patience patience = {0};
  uint32_t newest[MOST_STREAMS] = {0}; /* Other threads may go on launching for ever. */
  while (context_begin_visit(&visit, context)) {
    struct context_state *state = visit.state;
    if (patience.since) {
      context_check_for_fault(state);
    } else {
      if (only && state->stream_count) fences_change_sides(state, only);
      end_batches(state, only);
      for (int i = 0; i < state->stream_count; i++) newest[i] = state->streams[i].shown->begun;
    }
    const struct stream_state *stream = only ? fences_find(state, only) : NULL;
    struct queue queue = only && !stream ? (struct queue){0} : waits_look(state, stream, newest);
    bool may_be_held = queue.fences > 1 || (queue.fences && (queue.is_running || queue.gate->shut));
    bool rests = may_be_held && !waits_is_spent(&patience, &queue) &&
                 (!until || driver.cuEventQuery(until) == CUDA_ERROR_NOT_READY);
    bool may_spin = rests && driver_would_spin();
    context_end_visit(&visit);
    if (!rests) break;
    waits_rest(&patience, &queue, may_spin);
  }
  errno = saved_errno;
}

static CUcontext current_context(void) {
  CUcontext context;
  return driver.cuCtxGetCurrent(&context) ? NULL : context;
}

void waits_for_stream(CUstream stream) {
  CUcontext context;
  if (!driver.cuStreamGetCtx(stream, &context) && !driver_is_capturing(stream)) {
    wait_at_gate(context, stream, NULL);
  }
}

void waits_for_event(CUevent event) {
  if (event) wait_at_gate(current_context(), NULL, event);
}

void waits_for_context(CUcontext context) {
  wait_at_gate(context ? context : current_context(), NULL, NULL);
}

CUresult waits_end(CUresult result) {
  struct visit visit;
  if (result && context_begin_visit(&visit, current_context())) {
    context_check_for_fault(visit.state);
    context_end_visit(&visit);
  }
  return result;
}

void waits_count_entry(CUstream handle) {
  CUcontext owner;
  struct context *context =
      driver.cuStreamGetCtx(handle, &owner) || !owner ? NULL : context_lock(owner);
  if (!context) return;
  struct stream_state *stream = fences_find(&context->state, handle);
  if (stream) {
    stream->entries++;
    if (stream->launches) stream->launches++; /* The room kept for a batch is for so many. */
  }
  context_unlock(context);
}
