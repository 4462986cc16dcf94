#include "gate.h"

#include <errno.h>

#include "driver.h"
#include "fences.h"
#include "waits.h"

/* However cheap they look, since a kernel's cost can change. Where the card keeps up with the host,
 * the fence's cost falls on the program, and little is left to run when the gate shuts. */
enum { MOST_LAUNCHES = 64, MOST_LAUNCHES_KEPT_UP_WITH = 512 };
/* The driver queues 1,020 entries, and past that it spins and holds up the other threads. */
enum { MOST_QUEUED = 1020 - 2 * MOST_LAUNCHES };

static bool is_full(const struct gw_gate *gate, const struct stream_state *stream) {
  int most = fences_keep_up(stream) ? MOST_LAUNCHES_KEPT_UP_WITH : MOST_LAUNCHES;
  return stream->launches >= most || stream->expected >= gate->batch_ns;
}

static bool may_join(const struct gw_gate *gate, const struct stream_state *stream,
                     const struct cost *cost) {
  if (!stream->launches || is_full(gate, stream)) return false;
  if (!cost->mean || cost->mean >= gate->batch_ns) return false;
  /* The open batch is no way round a gate that has shut behind it. */
  return !gate->shut || !fences_keep_up(stream);
}

static void add(struct context_state *state, struct stream_state *stream, const struct cost *cost,
                struct launch *launch) {
  fences_add(state, stream, cost->mean);
  launch->ends_batch = !cost->mean || is_full(state->gate, stream);
}

/* The common case, with no call that the card sees. A capture that begins in mid-batch is noticed
 * when the batch is full, and costs the tenant at most that batch. */
static bool join_open_batch(struct context_state *state, struct launch *launch) {
  if (state->pages != link_pages || state->gpu < 0) return false;
  if (!context_is_fenced(state)) return !state->placings.count;
  struct stream_state *stream = fences_find(state, launch->stream);
  if (!stream || (stream->side && stream->side != state->side)) return false;
  struct cost *cost = costs_find(&state->costs, launch->key);
  if (!may_join(state->gate, stream, cost) || !costs_may_skip(&state->costs, cost)) return false;
  add(state, stream, cost, launch);
  return true;
}

static void count_unfenced(const struct context_state *state) {
  if (!state->faulted) state->pages->counters->gpus[state->gpu].unfenced++;
}

static bool is_overdue(struct stream_state *stream) {
  if (stream->overdue_at != stream->shown->passed) stream->overdue = false;
  return stream->overdue;
}

static bool has_room(struct stream_state *stream) {
  return is_overdue(stream) || fences_queued(stream) < MOST_QUEUED;
}

/* Returns the stream if it must first be waited for. */
static struct stream_state *admit(struct context_state *state, struct launch *launch) {
  if (state->gpu < 0) return NULL;
  int priority = (int)state->pages->limits->gpus[state->gpu].priority;
  struct stream_state *stream =
      context_is_fenced(state) ? fences_open(state, launch->stream) : NULL;
  streams_place(&state->placings, stream ? &stream->placed : &(struct placed){0}, launch->stream,
                priority);
  if (!stream) {
    if (!context_is_fenced(state)) return NULL;
    if (state->stream_count && !is_overdue(state->streams))
      return state->streams; /* For its place. */
    count_unfenced(state);
    return NULL;
  }
  fences_change_sides(state, launch->stream);
  costs_learn(&state->costs);
  struct cost *cost = costs_find(&state->costs, launch->key);
  if (!may_join(state->gate, stream, cost)) {
    fences_end_batch(state, stream);
    if (!state->faulted && !has_room(stream)) return stream;
    if (state->faulted || stream->launches || !fences_begin_batch(state, stream, cost->least)) {
      count_unfenced(state);
      return NULL;
    }
  }
  add(state, stream, cost, launch);
  if (!costs_may_skip(&state->costs, cost)) {
    launch->timing = costs_begin_timing(&state->costs, cost, launch->stream);
    stream->entries += launch->timing ? 2 : 0;
  }
  return NULL;
}

static void enter_slowly(CUcontext owner, struct launch *launch) {
  struct visit visit;
  struct patience patience = {0};
  while (context_begin_visit(&visit, owner)) {
    if (patience.since) context_check_for_fault(visit.state);
    struct stream_state *full = admit(visit.state, launch);
    struct queue queue = full ? waits_look(visit.state, full, NULL) : (struct queue){0};
    if (full) full->shown->awaited = full->shown->begun;
    if (full && waits_is_spent(&patience, &queue)) {
      full->overdue = true; /* A kernel may be waiting for this very launch. */
      full->overdue_at = full->shown->passed;
    }
    context_end_visit(&visit);
    if (!full) return;
    waits_rest(&patience, &queue, false);
  }
}

/* Time in a batch is charged as GPU time, so whatever can keep a stream waiting goes between. */
static void end_batch(CUcontext owner, CUstream handle) {
  struct visit visit;
  if (!context_begin_visit(&visit, owner)) return;
  struct stream_state *stream = fences_find(visit.state, handle);
  if (visit.state->stream_count && !driver_is_capturing(handle)) {
    fences_change_sides(visit.state, handle);
    if (stream) fences_end_batch(visit.state, stream);
  }
  if (stream) stream->entries++;
  context_end_visit(&visit);
}

void gate_enter(struct launch *launch) {
  CUcontext owner;
  if (driver.cuStreamGetCtx(launch->stream, &owner) || !owner) return;
  int saved_errno = errno;
  if (launch->kind == DELAYS_CALLER) {
    waits_for_stream(launch->stream);
  } else if (launch->kind == DELAYS_STREAM) {
    end_batch(owner, launch->stream);
  } else {
    struct context *context = context_lock(owner);
    bool joined = !context || join_open_batch(&context->state, launch);
    if (context) context_unlock(context);
    if (!joined && !driver_is_capturing(launch->stream)) enter_slowly(owner, launch);
    if (launch->ends_batch || launch->timing) launch->context = owner;
  }
  errno = saved_errno;
}

void gate_leave(const struct launch *launch) {
  struct visit visit;
  if (driver_is_capturing(launch->stream) || !context_begin_visit(&visit, launch->context)) return;
  struct stream_state *stream = fences_find(visit.state, launch->stream);
  if (launch->timing) {
    bool was_idle = stream && fences_keep_up(stream);
    costs_end_timing(&visit.state->costs, launch->timing, launch->stream, was_idle);
  }
  if (stream && launch->ends_batch) fences_end_batch(visit.state, stream);
  context_end_visit(&visit);
}

void gate_forget_stream(CUstream stream, bool is_on) {
  CUcontext owner;
  if (!stream) return;
  if (is_on && !driver.cuStreamGetCtx(stream, &owner)) end_batch(owner, stream);
  context_forget_stream(stream);
}
