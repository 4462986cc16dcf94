#include "policy.h"

#include <stddef.h>

/* The members of one group, or with none, everything at the top. */
struct level {
  struct entity *const *entities;
  int count;
  const struct entity *group;
};

#define FOR_EACH(each, level)                                       \
  for (struct entity *const *at = (level).entities, *each;          \
       at < (level).entities + (level).count && (each = *at); at++) \
    if (each->group == (level).group)

static double least(double a, double b) { return a < b ? a : b; }
static double most(double a, double b) { return a > b ? a : b; }

static bool is_ready(const struct entity *e) { return e->want >= WANT_READY && !e->throttled; }
static double floor_of(const struct entity *e) { return most(e->reservation, LEAST_RESERVATION); }

/* How long its reservation took to earn what it is owed. */
static double lag_of(const struct entity *e) {
  return e->owed > 0 && e->reservation > 0 ? e->owed / e->reservation : 0;
}

/* A turn that begins with no credit lasts a quantum before the debt is this deep. */
static double debt_bound(const struct entity *e) { return (1 - e->limit) * (double)e->quantum; }

static void settle_limit(struct entity *e, double elapsed) {
  /* Even with no burst, time spent waiting for neighbours' turns must not be lost. */
  double saved = e->limit * (double)max_ns(e->burst, is_ready(e) ? PATIENCE : 0);
  e->credit = least(e->credit + e->limit * elapsed - (double)e->used, saved);
  e->credit = e->limit < 1 ? most(e->credit, -LARGEST_DEBT) : 0;
  e->throttled = e->credit < (e->throttled ? 0 : -debt_bound(e));
}

static double starved_bound(const struct entity *e) {
  return least(floor_of(e) * PATIENCE, MOST_STARVED);
}

/* `elapsed` is scaled down if the reservations do not fit. */
static void settle_reservation(struct entity *e, double spent, double elapsed) {
  double bound = starved_bound(e), quantum = (double)e->quantum;
  double earned = floor_of(e) * elapsed;
  /* With no work it fades, so that the gap between two steps does not wipe it out. */
  if (!is_ready(e)) earned = most(least(-e->starved, earned), -earned);
  /* A turn that it had by right is repaid in full, however long its last batch ran. */
  double deepest = e->by_reservation && !e->holds ? -LARGEST_DEBT : least(e->starved, -quantum);
  e->starved = least(most(e->starved + earned - spent, deepest), 2 * bound + quantum);
  e->overdue = e->starved > (e->overdue ? 0 : bound);
  e->owed = least(e->owed + e->reservation * elapsed,
                  e->reservation * (double)max_ns(e->burst, PATIENCE));
  if (e->limit < 1) e->owed = least(e->owed, e->credit);
}

/* Virtual time counts from that of the hindmost peer with work, and no sleeper trails it far. */
static void rebase(struct level level, int priority) {
  const struct entity *hindmost = NULL;
  FOR_EACH(e, level) {
    if (e->priority == priority && is_ready(e) && (!hindmost || e->vtime < hindmost->vtime)) {
      hindmost = e;
    }
  }
  double base = hindmost ? hindmost->vtime : 0;
  if (base <= 0) return;
  FOR_EACH(e, level) {
    if (e->priority != priority) continue;
    e->vtime = most(e->vtime - base, -SAVED_QUANTA * (double)e->quantum / e->weight);
  }
}

static void settle(struct level level, int64_t elapsed) {
  const struct entity *holder = NULL;
  double reserved = 0;
  int64_t by_others = 0;
  FOR_EACH(e, level) {
    if (e->holds) holder = e;
    if (!e->holds) by_others += e->used;
    if (e->want >= WANT_READY) reserved += floor_of(e);
  }
  FOR_EACH(e, level) {
    /* Only the limit counts GPU time alone. To the neighbours, a held card is a used one. */
    int64_t spent = e->holds && e->open ? max_ns(e->used, elapsed - by_others) : e->used;
    /* What its paused members used is a guess, and how long it held the card is not. */
    if (e->is_mixed && e->is_paused && e->open) spent = max_ns(elapsed - by_others, 0);
    /* A reservation is GPU time too, but it buys at most twice as much of a held card. */
    double against_reservation = (double)max_ns(e->used, spent / 2);
    if (!holder) {
      e->owed -= least((double)spent, most(e->owed, 0));
    } else if (e->by_reservation) {
      e->owed = most(e->owed - against_reservation, -LARGEST_DEBT);
    } else {
      e->vtime = least(e->vtime + (double)spent / e->weight, LARGEST_DEBT / e->weight);
    }
    e->turn += spent;
    e->since_turn = e->holds ? 0 : e->since_turn + elapsed;
    settle_limit(e, (double)elapsed);
    settle_reservation(e, against_reservation, (double)elapsed / most(reserved, 1));
  }
  if (holder) rebase(level, holder->priority);
}

static bool goes_before(const struct entity *a, const struct entity *b) {
  if (a->overdue != b->overdue) return a->overdue;
  if (a->overdue) return a->starved / floor_of(a) > b->starved / floor_of(b);
  if (a->priority != b->priority) return a->priority > b->priority;
  if (is_ready(a) != is_ready(b)) return is_ready(a);
  if (lag_of(a) != lag_of(b)) return lag_of(a) > lag_of(b);
  return a->vtime < b->vtime;
}

/* Whether `e` may cut the holder's turn short. */
static bool preempts(const struct entity *e, const struct entity *holder) {
  if (holder->is_paused && e->priority <= holder->priority) return false;
  if (holder->overdue) return !is_ready(holder) && e->want == WANT_STALLED;
  if (!e->overdue && e->priority != holder->priority) return e->priority > holder->priority;
  /* A switch costs time, and waiting costs nothing to one whose host is still queueing. */
  if (e->want != WANT_STALLED) return false;
  if (e->overdue || !is_ready(holder)) return true;
  /* One that runs out of work in each of its turns needs more of them, or it stays behind. */
  return !e->had_more && holder->turn >= TIME_SLICE && goes_before(e, holder);
}

static bool has_turn_left(const struct entity *e) {
  return e->turn < e->quantum || (e->is_group && e->is_paused);
}

static struct entity *choose(struct level level) {
  struct entity *holder = NULL, *next = NULL;
  FOR_EACH(e, level) {
    if (e->holds && e->want && !e->throttled && has_turn_left(e)) holder = e;
  }
  FOR_EACH(e, level) {
    if (e == holder || !e->want || e->throttled || (holder && !preempts(e, holder))) continue;
    if (!next || goes_before(e, next)) next = e;
  }
  if (!next) next = holder;
  FOR_EACH(e, level) {
    e->had_more = e->want >= WANT_READY && (e->holds || e->had_more);
    e->holds = e == next;
  }
  if (next != holder) {
    next->turn = 0;
    next->cut_in = holder && !holder->is_paused && !next->overdue;
    next->by_reservation = next->overdue || lag_of(next) > 0;
  }
  return next;
}

static void open_gates(struct level level, const struct entity *holder) {
  /* Two tenants on the card at once lose time to the driver's slicing, so the last holder's long
   * batch is waited for, for up to a quantum. One that has cut in was in a hurry, and has little to
   * do. */
  bool handing_over = false;
  FOR_EACH(e, level) {
    if (!holder || holder->open || holder->cut_in) break;
    if (e == holder || e->priority < holder->priority) continue;
    handing_over |= e->running && (e->since_turn < e->quantum || e->is_paused & holder->is_paused);
  }
  FOR_EACH(e, level) {
    /* One that would win the card as soon as it had work need not ask first. */
    bool would_win = !holder || (e->priority > holder->priority && !holder->overdue);
    e->open = e == holder ? !handing_over : would_win && !e->throttled;
    if (level.group) e->open &= level.group->open;
  }
}

static void sum_up(struct entity *group, struct level members) {
  group->want = WANT_NOTHING;
  group->running = group->is_paused = false;
  group->used = 0;
  bool drains = false, has_gate = false;
  FOR_EACH(e, members) {
    if (!e->throttled && e->want > group->want) group->want = e->want;
    group->running |= e->running;
    group->is_paused |= e->is_paused && e->holds && e->open && !e->throttled && has_turn_left(e);
    group->used += e->used;
    drains |= e->is_paused && e->since_turn < DRAIN;
    has_gate |= !e->is_paused && is_ready(e);
  }
  group->is_mixed = drains && has_gate;
  group->is_paused |=
      group->is_mixed && group->holds && group->turn < DRAIN_QUANTA * group->quantum;
}

double policy_debt(const struct entity *e) {
  double own = most(-e->credit, e->vtime * e->weight);
  return e->group ? most(own, policy_debt(e->group)) : own;
}

/* As much of `span` as it can run for before its limit stops it. */
static double within_limit(const struct entity *e, double span) {
  return e->limit < 1 ? least(span, (e->credit + debt_bound(e)) / (1 - e->limit)) : span;
}

int64_t policy_turn_left(const struct entity *e) {
  double left = within_limit(e, (double)(e->quantum - e->turn));
  return (int64_t)(e->group ? within_limit(e->group, left) : left);
}

static int64_t time_to_next_change(const struct entity *e) {
  double left = PATIENCE;
  if (e->throttled && e->want) {
    left = least(left, -e->credit / e->limit);
  } else if (e->holds && e->open) {
    if (!(e->is_group && e->is_paused)) left = least(left, (double)policy_turn_left(e));
  } else if (is_ready(e) && !e->overdue) {
    left = least(left, (starved_bound(e) - e->starved) / floor_of(e));
  }
  return (int64_t)left;
}

int64_t policy_step(struct entity *const *entities, int count, int64_t elapsed) {
  struct level top = {entities, count, NULL};
  FOR_EACH(group, top) {
    if (!group->is_group) continue;
    settle((struct level){entities, count, group}, elapsed);
    sum_up(group, (struct level){entities, count, group});
  }
  settle(top, elapsed);
  open_gates(top, choose(top));
  FOR_EACH(group, top) {
    struct level members = {entities, count, group};
    if (group->is_group) open_gates(members, choose(members));
  }
  int64_t next = PATIENCE;
  for (int i = 0; i < count; i++) next = min_ns(next, time_to_next_change(entities[i]));
  return next;
}
