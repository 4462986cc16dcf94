/* Runs queued work, as a discrete-event simulation over the times at which it was submitted.
 *
 * Its clock trails the real one, so the outcome does not depend on when the server gets to run.
 * All cards share the clock, because work on one may wait for work on another. */
#include <limits.h>
#include <linux/futex.h>
#include <search.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server.h"

/* Together these lose the 9 % that time slicing loses on hardware. */
enum { QUANTUM_NS = 2000000, SWITCH_NS = 200000 };

/* How often a shut word is read. Fast polling takes a seventh of a core, so it ends once someone
 * has been heard to wake the futex, or when a wait has lasted long. */
enum { SLOW_POLL_NS = 2000000, FAST_POLL_NS = 100000, LONG_WAIT_NS = 1000000000 };

/* Keeps sums of durations from overflowing. */
#define LONGEST_KERNEL_NS 1e15

static uint64_t clock_ns;
static Stream *active; /* Those with a queue. */
static void *set_flags;

void engine_start(void) { clock_ns = monotonic_ns(); }

static int compare_flags(const void *a, const void *b) {
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static Op *op_at(const Stream *stream, size_t index) {
  return &stream->queue[(stream->first + index) & (stream->capacity - 1)];
}

/* The op that the stream is on, unless the clock has yet to reach its submission. */
static const Op *current_op(const Stream *stream) {
  return stream->length && op_at(stream, 0)->submitted_ns <= clock_ns ? op_at(stream, 0) : NULL;
}

static bool waits_on_word(const Op *op) {
  return op->kind == OP_WAIT_WORD_EQUALS || op->kind == OP_WAIT_WORD_REACHES;
}

static bool is_wait(const Op *op) { return op->kind == OP_WAIT || waits_on_word(op); }

/* These go on while another context is resident. */
static bool is_beside_card(const Op *op) {
  return op->kind == OP_TRANSFER || op->kind == OP_WRITE_WORD;
}

static bool needs_card(const Op *op) {
  return op && op->kind != OP_FENCE && !is_beside_card(op) && !is_wait(op);
}

static bool is_running(const Context *context) {
  const Card *card = context->card;
  return card->busy && card->resident == context->host && clock_ns >= card->switch_end_ns;
}

static bool makes_progress(const Stream *stream, const Op *op) {
  return is_beside_card(op) || is_running(stream->context);
}

/* How many transfers share the link with this op, itself included. They get equal parts. */
static uint64_t sharer_count(const Op *op) {
  if (!op->direction) return 1;
  uint64_t count = 0;
  for (const Stream *stream = active; stream; stream = stream->next_active) {
    const Op *other = current_op(stream);
    count += other && other->direction == op->direction && other->link_card == op->link_card;
  }
  return MAX(count, 1);
}

static void grow_queue(Stream *stream) {
  size_t capacity = stream->capacity ? stream->capacity * 2 : 64;
  Op *queue = allocate_or_exit(capacity * sizeof *queue);
  for (size_t i = 0; i < stream->length; i++) queue[i] = *op_at(stream, i);
  free(stream->queue);
  stream->queue = queue;
  stream->capacity = capacity;
  stream->first = 0;
}

void engine_enqueue(Stream *stream, Op op) {
  if (stream->length == stream->capacity) grow_queue(stream);
  if (stream->length == 0) {
    stream->next_active = active;
    active = stream;
  }
  double duration_ns = (double)op.duration_ns / stream->context->card->speed;
  if (op.direction) {
    op.link_card %= card_count;
    duration_ns = MAX(SHORTEST_COPY_NS, (double)op.size / cards[op.link_card].link_speed);
  }
  op.duration_ns = (uint64_t)MIN(duration_ns, LONGEST_KERNEL_NS);
  stream->watched_count += op.watched != 0;
  *op_at(stream, stream->length++) = op;
}

/* A word shows only its present value. So once it is found shut, it is not read again until the
 * clock has caught up: otherwise the stream would go on from before the word was opened. */
static bool passes_word(Stream *stream, const Op *op) {
  if (stream->is_held) return false;
  const Client *client = stream->context->client;
  uint32_t word;
  if (!host_memory_read(client, op->target, &word)) return true;
  int32_t ahead = (int32_t)(word - (uint32_t)op->value);
  if (op->kind == OP_WAIT_WORD_EQUALS ? ahead == 0 : ahead >= 0) return true;
  stream->is_held = true;
  if (!stream->held_since_ns) stream->held_since_ns = clock_ns;
  bool is_woken = host_memory_listen(client, op->target);
  bool is_long = clock_ns - stream->held_since_ns > LONG_WAIT_NS;
  stream->poll_interval_ns = is_woken || is_long ? SLOW_POLL_NS : FAST_POLL_NS;
  return false;
}

static bool can_finish(Stream *stream, const Op *op) {
  if (op->kind == OP_FENCE || stream->context->has_faulted) return true;
  if (waits_on_word(op)) return passes_word(stream, op);
  if (op->kind == OP_WAIT) {
    const Stream *other = stream->context->client->streams[op->target % MAX_STREAMS];
    return !other || other->completed >= op->value;
  }
  if (!makes_progress(stream, op) || stream->worked_ns < op->duration_ns) return false;
  return op->kind != OP_WAIT_FLAG || tfind((void *)op->target, &set_flags, compare_flags);
}

static void fault(Context *context) {
  context->has_faulted = true;
  context->client->channel->faulted_context = context->id;
}

void engine_fault_users(const Client *client, Range range) {
  for (const Stream *stream = active; stream; stream = stream->next_active) {
    if (stream->context->client != client || !stream->worked_ns) continue;
    if (contents_touches(op_at(stream, 0), range)) fault(stream->context);
  }
}

static void apply_effect(Context *context, const Op *op) {
  Client *client = context->client;
  if (context->has_faulted) return;
  if (op->kind == OP_FAULT || !contents_apply(context, op)) {
    fault(context);
  } else if (op->kind == OP_EVENT) {
    EventStamp *stamp = &client->channel->events[op->target % MAX_EVENTS];
    if (stamp->recording == op->value) stamp->time_ns = clock_ns;
  } else if (op->kind == OP_SET_FLAG) {
    tsearch((void *)op->target, &set_flags, compare_flags);
  } else if (op->kind == OP_WRITE_WORD) {
    host_memory_write(client, op->target, (uint32_t)op->value);
  }
}

static void pop_op(Stream *stream) {
  stream->watched_count -= op_at(stream, 0)->watched != 0;
  stream->first++;
  stream->length--;
  stream->worked_ns = stream->held_since_ns = 0;
  stream->is_held = false;

  StreamProgress *progress = stream->progress;
  progress->completed = ++stream->completed;
  uint64_t wake_at = progress->wake_at;
  if (wake_at && wake_at <= stream->completed) {
    progress->wake_at = 0;
    progress->wakeups++;
    syscall(SYS_futex, &progress->wakeups, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
  }
}

static void forget_empty_streams(void) {
  for (Stream **link = &active; *link;) {
    if ((*link)->length) {
      link = &(*link)->next_active;
    } else {
      *link = (*link)->next_active;
    }
  }
}

static bool finish_ops(void) {
  bool finished = false;
  for (Stream *stream = active; stream; stream = stream->next_active) {
    for (const Op *op; (op = current_op(stream)) && can_finish(stream, op); finished = true) {
      apply_effect(stream->context, op);
      pop_op(stream);
    }
  }
  if (finished) forget_empty_streams();
  return finished;
}

/* Round robin between contexts. Returns whether a new quantum began. */
static bool schedule(Card *card) {
  bool resident_has_work = false;
  Context *next = NULL;
  for (Stream *stream = active; stream; stream = stream->next_active) {
    Context *context = stream->context->host;
    if (context->card != card || !needs_card(current_op(stream))) continue;
    if (context == card->resident) {
      resident_has_work = true;
    } else if (!next || context->last_turn_ns < next->last_turn_ns) {
      next = context;
    }
  }
  if (resident_has_work && card->busy && clock_ns < card->quantum_end_ns) return false;
  if (!next && !resident_has_work) return card->busy = false;

  card->switch_end_ns = clock_ns + (next && card->busy ? SWITCH_NS : 0);
  card->quantum_end_ns = card->switch_end_ns + QUANTUM_NS;
  if (next) card->resident = next;
  card->resident->last_turn_ns = clock_ns;
  return card->busy = true;
}

/* Does all that takes no time. */
static void settle(void) {
  for (bool changed = true; changed;) {
    while (finish_ops()) continue;
    changed = false;
    for (int i = 0; i < unit_count; i++) changed |= schedule(units[i]);
  }
}

static uint64_t next_change_ns(void) {
  uint64_t next = NEVER;
  for (const Stream *stream = active; stream; stream = stream->next_active) {
    const Op *op = op_at(stream, 0);
    if (op->submitted_ns > clock_ns) {
      next = MIN(next, op->submitted_ns);
    } else if (makes_progress(stream, op) && stream->worked_ns < op->duration_ns) {
      next = MIN(next, clock_ns + (op->duration_ns - stream->worked_ns) * sharer_count(op));
    }
  }
  for (int i = 0; i < unit_count; i++) {
    const Card *card = units[i];
    if (!card->busy) continue;
    next = MIN(next, clock_ns < card->switch_end_ns ? card->switch_end_ns : card->quantum_end_ns);
  }
  return next;
}

/* The card knows only the server, and counts the time of all its clients together. */
static void count_for_mps_client(const Context *context, uint64_t until_ns) {
  Account *account = context->account;
  if (context->host == context || account->counted_until_ns == until_ns) return;
  account->work_ns += until_ns - clock_ns;
  account->counted_until_ns = until_ns;
}

void engine_advance(uint64_t to_ns) {
  for (settle(); clock_ns < to_ns; settle()) {
    uint64_t change_ns = next_change_ns();
    uint64_t until_ns = MIN(to_ns, change_ns);
    for (Stream *stream = active; stream; stream = stream->next_active) {
      const Op *op = current_op(stream);
      if (op && makes_progress(stream, op)) {
        uint64_t part_ns = (until_ns - clock_ns) / sharer_count(op);
        stream->worked_ns = MIN(op->duration_ns, stream->worked_ns + part_ns);
        if (needs_card(op)) count_for_mps_client(stream->context, until_ns);
      }
    }
    for (int i = 0; i < unit_count; i++) card_elapse(units[i], clock_ns, until_ns);
    clock_ns = until_ns;
  }
  for (Stream *stream = active; stream; stream = stream->next_active) stream->is_held = false;
  settle();
}

static uint64_t work_until_watched_op_ns(const Stream *stream) {
  uint64_t work_ns = 0;
  for (size_t i = 0; i < stream->length; i++) {
    work_ns += op_at(stream, i)->duration_ns;
    if (op_at(stream, i)->watched) break;
  }
  return work_ns - stream->worked_ns;
}

/* The resident context keeps the card at least until this time. */
static uint64_t held_until_ns(const Card *card) {
  uint64_t held_ns = clock_ns;
  if (!card->busy) return held_ns;
  for (const Stream *stream = active; stream; stream = stream->next_active) {
    if (stream->context->host != card->resident) continue;
    uint64_t end_ns = MAX(clock_ns, card->switch_end_ns) - stream->worked_ns;
    for (size_t i = 0; i < stream->length && end_ns < card->quantum_end_ns; i++) {
      const Op *op = op_at(stream, i);
      if (is_wait(op) || op->kind == OP_TRANSFER || op->submitted_ns > clock_ns) break;
      end_ns += op->duration_ns;
      held_ns = MAX(held_ns, end_ns);
    }
  }
  return MIN(held_ns, card->quantum_end_ns);
}

uint64_t engine_next_deadline(void) {
  uint64_t deadline_ns = NEVER, poll_ns = NEVER;
  for (const Stream *stream = active; stream; stream = stream->next_active) {
    if (stream->is_held) poll_ns = MIN(poll_ns, clock_ns + stream->poll_interval_ns);
    if (stream->is_held || !stream->watched_count) continue;
    const Card *card = stream->context->card;
    bool awaits_turn = card->resident != stream->context->host && needs_card(current_op(stream));
    uint64_t start_ns = awaits_turn ? held_until_ns(card) : clock_ns;
    uint64_t end_ns = start_ns + work_until_watched_op_ns(stream);
    deadline_ns = MIN(deadline_ns, end_ns);
  }
  uint64_t change_ns = next_change_ns();
  deadline_ns = MAX(deadline_ns, change_ns);
  return MIN(deadline_ns, poll_ns);
}

void engine_drop_context(Context *context) {
  for (Stream *stream = active; stream; stream = stream->next_active) {
    while (stream->context == context && stream->length) pop_op(stream);
  }
  forget_empty_streams();
  if (context->card->resident == context) {
    context->card->resident = NULL;
    context->card->busy = false;
  }
}
