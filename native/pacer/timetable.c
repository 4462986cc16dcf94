#include "timetable.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hold.h"
#include "timing.h"

/* An order lapses unless it is repeated, so an agent that hangs leaves nobody stopped. */
#define LEASE SECOND
/* A process can do little in less, so shorter turns are saved up. */
#define SHORTEST_TURN MILLISECOND
/* What a process gets after its longest stop, whatever it owes. */
#define BREATH (5 * MILLISECOND)
/* A process that is told to end may do so at full speed, as `docker stop` expects. This is rare
 * enough that one which only pretends gains little, and its debt takes that back. */
#define TIME_TO_END (2 * SECOND)
#define BETWEEN_ENDINGS (30 * SECOND)

struct paced {
  struct hold hold;
  uint64_t serial;
  int64_t period, length, longest_stop;
  int64_t lease_end, next_period, run_until, saved, may_end_after;
};

static struct paced *table[MOST_TARGETS];
static int rows_used;
static int64_t scheduled_until;

static void drop(int row) {
  hold_end(&table[row]->hold);
  free(table[row]);
  table[row] = NULL;
  while (rows_used && !table[rows_used - 1]) rows_used--;
}

/* NULL, with errno, if it cannot be. */
static struct paced *add(const struct target *target, int64_t now) {
  int row = 0;
  while (row < MOST_TARGETS && table[row]) row++;
  errno = ENOSPC;
  int pidfd = row < MOST_TARGETS ? process_open(target->pid, target->start_ticks) : -1;
  if (pidfd < 0) return NULL;
  if (!(table[row] = malloc(sizeof(struct paced)))) {
    close(pidfd);
    return NULL;
  }
  *table[row] = (struct paced){.hold = hold_begin(target, pidfd, row), .run_until = now};
  if (row >= rows_used) rows_used = row + 1;
  return table[row];
}

static int row_of(int64_t pid) {
  for (int row = 0; row < rows_used; row++) {
    if (table[row] && table[row]->hold.target.pid == pid) return row;
  }
  return -1;
}

static bool same_target(const struct target *a, const struct target *b) {
  return a->start_ticks == b->start_ticks && a->wrappers == b->wrappers &&
         strcmp(a->cgroup, b->cgroup) == 0;
}

int timetable_obey(const struct order *order, int64_t now) {
  int row = row_of(order->target.pid);
  struct paced *paced = row < 0 ? NULL : table[row];
  if (order->period_ns <= 0) {
    if (paced) paced->lease_end = min_ns(paced->lease_end, now);
    return 0;
  }
  if (paced && !same_target(&paced->hold.target, &order->target)) {
    drop(row);
    paced = NULL;
  }
  if (!paced && !(paced = add(&order->target, now))) return errno;
  paced->period = order->period_ns;
  paced->serial = order->serial;
  paced->length = order->length_ns;
  paced->longest_stop = order->longest_stop_ns;
  paced->lease_end = now + LEASE;
  if (!paced->next_period) paced->next_period = now + paced->period;
  return paced->hold.error && exits_within(paced->hold.pidfd, 0) ? ESRCH : paced->hold.error;
}

static void give(struct paced *paced, int64_t length, int64_t now) {
  if (now < paced->may_end_after - BETWEEN_ENDINGS + TIME_TO_END) return;
  paced->saved += length;
  if (paced->saved < SHORTEST_TURN) return;
  paced->run_until = min_ns(max_ns(paced->run_until, now) + paced->saved, now + LEASE);
  paced->saved = 0;
}

void timetable_take_turn(struct turn turn, int64_t now) {
  scheduled_until = now + 2 * HEARTBEAT;
  for (int row = 0; turn.serial && row < rows_used; row++) {
    if (table[row] && table[row]->serial == turn.serial) give(table[row], turn.length_ns, now);
  }
}

static void begin_period(struct paced *paced, int64_t now, bool asked_to_end) {
  paced->next_period = max_ns(paced->next_period, now - paced->period / 2) + paced->period;
  if (now >= paced->may_end_after && asked_to_end) {
    paced->may_end_after = now + BETWEEN_ENDINGS;
    paced->run_until = now + TIME_TO_END;
  }
  if (!paced->serial || now >= scheduled_until) give(paced, paced->length, now);
  if (now - paced->run_until >= paced->longest_stop) paced->run_until = now + BREATH;
}

static int64_t advance(struct paced *paced, int64_t now) {
  struct process_status status = {0};
  bool gets_a_signal = now < paced->run_until && !*paced->hold.target.cgroup;
  if (now >= paced->next_period || gets_a_signal) status = hold_status(&paced->hold);
  if (now >= paced->next_period) begin_period(paced, now, is_asked_to_end(status));
  int64_t wake = min_ns(paced->next_period, paced->lease_end);
  if (now < paced->run_until) {
    hold_resume(&paced->hold, status);
    return min_ns(wake, paced->run_until);
  }
  hold_stop(&paced->hold);
  return wake;
}

/* Resumes it now, and drops it once its wrappers have had time to follow the last stop. */
static int64_t let_go(int row, int64_t now) {
  struct hold *hold = &table[row]->hold;
  hold_resume(hold, hold_status(hold));
  int64_t drop_at = table[row]->lease_end + (hold->wrappers.count ? WRAPPERS_LAG : 0);
  if (now < drop_at) return drop_at;
  drop(row);
  return INT64_MAX;
}

int64_t timetable_advance(int64_t now) {
  int64_t wake = INT64_MAX;
  for (int row = 0; row < rows_used; row++) {
    if (!table[row]) continue;
    bool lapsed = now >= table[row]->lease_end;
    wake = min_ns(wake, lapsed ? let_go(row, now) : advance(table[row], now));
  }
  return wake;
}

void timetable_clear(void) {
  int64_t now = now_ns();
  for (int row = 0; row < rows_used; row++) {
    if (table[row]) table[row]->lease_end = now;
  }
  if (timetable_advance(now) != INT64_MAX) sleep_ns(WRAPPERS_LAG);
  while (rows_used) drop(rows_used - 1);
}
