#include "lane.h"

#include "context.h"
#include "driver.h"

/* A kernel that ends this soon after the gate let something go was probably waiting for it. */
#define ECHO (2 * MILLISECOND)

static bool is_sparse(const struct batch *batch) {
  return batch->expected < batch->launches * SPARSE_KERNEL;
}

static struct batch pop_batch(struct lane *lane) {
  struct batch batch = lane->queued[lane->head];
  lane->head = (lane->head + 1) % LANE_BATCHES;
  lane->count--;
  lane->overdue = false;
  return batch;
}

struct lane *lane_find(struct context *context, CUstream stream) {
  struct lane *lanes = context->state.lanes;
  for (struct lane *lane = lanes; lane < lanes + context->state.lane_count; lane++) {
    if (lane->stream != stream) continue;
    if (stream != CU_STREAM_PER_THREAD || pthread_equal(lane->thread, pthread_self())) return lane;
  }
  return NULL;
}

static struct lane *evict_lane(struct context *context, const struct account *account,
                               int64_t now) {
  struct lane *lanes = context->state.lanes, *stalest = lanes;
  for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
    if (lane->used_at < stalest->used_at) stalest = lane;
  }
  int working;
  account_charge_unplaced(account, lane_queued(stalest, &working) + stalest->open.expected, now);
  while (stalest->count) context_return_event(context, pop_batch(stalest).event);
  return stalest;
}

struct lane *lane_claim(struct context *context, const struct account *account, CUstream stream,
                        int64_t now) {
  struct context_state *state = &context->state;
  struct lane *lane = lane_find(context, stream);
  if (!lane) {
    lane = state->lane_count < LANES ? &state->lanes[state->lane_count++]
                                     : evict_lane(context, account, now);
    *lane = (struct lane){.stream = stream, .thread = pthread_self()};
  }
  lane->used_at = now;
  return lane;
}

void lane_add(struct lane *lane, uint64_t key, int64_t expected, bool first_sight, int64_t now) {
  struct batch *open = &lane->open;
  if (open->launches++) {
    open->expected_idle += max_ns(now - lane->expected_end, 0);
  } else {
    open->opened_at = now;
  }
  open->key = key;
  open->first_sight = first_sight;
  open->expected += expected;
  lane->expected_end = max_ns(lane->expected_end, now) + expected;
}

void lane_close_batch(struct context *context, struct lane *lane) {
  lane->admit_until = 0;
  if (lane->count == LANE_BATCHES) return; /* The batch stays open, and is closed later. */
  struct batch batch = lane->open;
  if (!(batch.event = context_take_event(context))) return;
  batch.closed_at = now_ns();
  /* This thread may have been preempted or stopped since it launched. */
  batch.expected_idle += max_ns(batch.closed_at - lane->expected_end, 0);
  if (driver.cuEventRecord(batch.event, lane->stream)) {
    context_return_event(context, batch.event);
    return;
  }
  lane->queued[(lane->head + lane->count++) % LANE_BATCHES] = batch;
  lane->open = (struct batch){0};
}

/* A rank that spins while the gate holds its peer on another card is not charged for that. Its debt
 * would hold it in turn, and each would then spin for longer than the last. */
static int64_t excuse_peer_wait(const struct account *account, const struct batch *batch,
                                int64_t from, int64_t to) {
  int64_t released = account_last_release(account, from, to, ON_ANOTHER_CARD);
  int64_t excused = released ? max_ns(released - from - batch->expected, 0) : 0;
  account->ledger->peer_wait_ns += (uint64_t)excused;
  return from + excused;
}

static void charge_batch(struct context *context, const struct account *account,
                         const struct batch *batch, int64_t from, int64_t to) {
  if (batch->first_sight && batch->launches == 1) {
    from = clamp_ns(batch->closed_at, from, to); /* The GPU waits while the module loads. */
  } else {
    from += clamp_ns(to - from - batch->expected, 0, batch->expected_idle);
  }
  int64_t lesson = to - from;
  int64_t freed = lesson > LONG_HOLD ? account_last_release(account, to - lesson / 4, to,
                                                            AFTER_LONG_HOLD_ON_ANOTHER_CARD)
                                     : 0;
  if (freed) {
    /* It ended soon after its peer was let go. What we expected of it is no guide here: that was
     * learnt from earlier waits, each longer than the last. */
    account->ledger->peer_wait_ns += (uint64_t)(freed - from);
    from = freed;
    lesson = to - from;
  } else if (lesson > ECHO) {
    /* Expecting a wait that the gate caused would hold the next launch longer still. */
    int64_t released = account_last_release(account, from, to, ON_ANY_CARD);
    if (released && to - released < ECHO) lesson = to - released;
    if (to - from > 2 * batch->expected) from = excuse_peer_wait(account, batch, from, to);
  }
  if (batch->launches == 1) costs_learn(&context->state.costs, batch->key, lesson);
  account_charge(account, from, to, is_sparse(batch));
}

static void settle_batch(struct context *context, struct lane *lane,
                         const struct account *account) {
  struct batch batch = pop_batch(lane);
  int64_t gpu_time;
  bool read = context_read_clock(context, batch.event, batch.closed_at, &gpu_time);
  int64_t to = gpu_time + context->state.gpu_to_host;
  int64_t span = read && lane->timed ? max_ns(gpu_time - lane->last_gpu_time, 0) : batch.expected;
  if (batch.launches) {
    charge_batch(context, account, &batch, to - span, to);
  } else if (read) {
    account->ledger->queued_ns += (uint64_t)max_ns(to - batch.closed_at, 0);
  }
  lane->last_gpu_time = gpu_time;
  lane->timed = true;
  int working;
  lane->expected_end = to + lane_queued(lane, &working) + lane->open.expected;
  lane->expected_end += lane->open.expected_idle;
}

void lane_settle(struct context *context, struct lane *lane, const struct account *account) {
  while (lane->count) {
    CUresult state = driver.cuEventQuery(lane->queued[lane->head].event);
    if (state == CUDA_ERROR_NOT_READY) return;
    if (state == CUDA_SUCCESS) {
      settle_batch(context, lane, account);
    } else { /* A kernel has faulted. The program will hear of it from its own next call. */
      context_return_event(context, pop_batch(lane).event);
      lane->timed = false;
    }
  }
  struct batch *open = &lane->open;
  if (open->launches && now_ns() > lane->expected_end + QUIET_AFTER) {
    account_charge(account, lane->expected_end - open->expected, lane->expected_end,
                   is_sparse(open));
    *open = (struct batch){0};
    lane->admit_until = 0;
    lane->timed = false;
  }
}

struct backlog lane_backlog(const struct lane *lane, int64_t now) {
  struct backlog backlog = {.since = now, .end = now};
  /* Holding launches for work that is stuck could be what keeps it stuck. */
  if (lane->overdue) return backlog;
  int working;
  backlog.cost = lane_queued(lane, &working) + lane->open.expected;
  backlog.end = max_ns(lane->expected_end, now);
  if (lane->count) backlog.since = lane->queued[lane->head].closed_at;
  return backlog;
}

int64_t lane_queued(const struct lane *lane, int *working) {
  int64_t expected = 0;
  *working = 0;
  for (int i = 0; i < lane->count; i++) {
    const struct batch *batch = &lane->queued[(lane->head + i) % LANE_BATCHES];
    expected += batch->expected;
    *working += batch->launches > 0;
  }
  return expected;
}
