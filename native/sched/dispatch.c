#include "dispatch.h"

#include <stdlib.h>

#include "futex.h"

/* Between looks, which cost 5 to 20 us: when the card may be about to idle or change hands, as a
 * rule, and when the holder has a deep queue. */
#define SHORTEST_POLL (500 * MICROSECOND)
#define USUAL_POLL (2 * SHORTEST_POLL)
#define LONGEST_POLL (4 * SHORTEST_POLL)
/* A switch takes the card 0.5 ms there and back, which is a tenth of this. */
#define WORTH_A_SWITCH (5 * MILLISECOND)
/* Longer than the gap of a program that waits for each launch, which is no reason to switch. */
#define SECOND_LOOK (120 * MICROSECOND)
/* Then its bell takes over. It also bounds how often a tenant can ring. */
#define SLEEP_AFTER (2 * MILLISECOND)
/* For how long a tenant's work makes the card contended. Requests of a higher priority are worth
 * being ready for even if they are rare. */
#define NEIGHBOUR_FOR SECOND
#define HIGHER_FOR (60 * SECOND)
/* A batch is how long a gate takes to shut, and its fence costs some microseconds. */
#define LONE_BATCH (4 * MILLISECOND)
#define CONTENDED_BATCH MILLISECOND
#define BATCH_BESIDE_HIGHER (50 * MICROSECOND)
/* With nobody to switch to, short turns cost nothing, and make a limited tenant's steps even. */
#define LONE_PERIOD (25 * MILLISECOND)
/* How much of the card a tenant's estimated work must fill for it to want some, or all, of it.
 * Below the first, a switch to it costs more than its work. The second allows for error in the
 * estimate. */
#define FILLS_SOME 0.25
#define FILLS_ALL 0.9
/* Such a batch may never end, or be the remains of a fault. Nobody waits for it any longer. */
#define STUCK_AFTER SECOND
/* Whatever a tenant owes, it then gets one batch, so that it can answer a signal or a peer. */
#define LONGEST_HOLD (10 * SECOND)

#define FOR_EACH(each, card)                                                               \
  for (struct contender *const *at = (struct contender *const *)(card)->contenders, *each; \
       at < (struct contender *const *)(card)->contenders + (card)->count && (each = *at); at++)

/* What all of a card's tenants are doing. */
struct scene {
  int runners, newcomers, neighbours;
  int highest; /* of the priorities at the top that have lately had work */
  const struct entity *holder;
};

static struct group *group_at(const struct card *card, int index) {
  return (struct group *)card->contenders[card->count + index];
}

/* What stands for it at the top. */
static const struct entity *top_of(const struct entity *e) { return e->group ? e->group : e; }

static bool outranks(const struct entity *a, const struct entity *b) {
  return a->group == b->group ? a->priority > b->priority
                              : top_of(a)->priority > top_of(b)->priority;
}

static bool holds_card(const struct contender *c) {
  return c->entity.holds && top_of(&c->entity)->holds;
}

static bool is_throttled(const struct contender *c) {
  return c->entity.throttled || top_of(&c->entity)->throttled;
}

bool dispatch_is_stuck(const struct contender *c) { return c->reading.running_for >= STUCK_AFTER; }

static bool is_working(const struct contender *c) {
  bool is_believed = !c->trespassed_at || c->looked_at - c->trespassed_at > STUCK_AFTER;
  return c->reading.running && !dispatch_is_stuck(c) && is_believed;
}

/* Up to a quarter shorter, so that nothing periodic, such as NVML's sampler, locks phase with it.
 */
static int64_t jittered(struct card *card, int64_t span) {
  return span * 3 / 4 + span * (rand_r(&card->seed) % 256) / 1024;
}

/* Each card with a batch on it has been looked at since then. */
static int64_t last_round(int64_t now) { return now - 2 * LONGEST_POLL; }

/* Its kernels, on some card, have lately been late, as those of ranks are. */
static bool may_spin(const struct contender *c, int64_t now) {
  return c->kin->late_at && now - c->kin->late_at < LONGEST_HOLD;
}

static bool is_rank(const struct contender *c, int64_t now) {
  return c->node && now < c->kin->rank_until;
}

static void look(const struct card *card, struct contender *c, int64_t now) {
  if (!c->gate) {
    c->reading = (struct reading){.waiting = true};
  } else if (!c->asleep) {
    int64_t elapsed = max_ns(now - c->looked_at, MICROSECOND);
    bool way_was_clear = c->open && card->runners == is_working(c);
    c->meter.gate_was_open = c->open;
    c->reading =
        meter_read(&c->meter, c->gate, elapsed, c->sparse_scale, way_was_clear, card->runners);
  }
  const struct reading *r = &c->reading;
  if (r->running || r->waiting || r->blocked || r->launching || r->sparse) c->active_at = now;
  if (r->launching) c->launched_at = now;
  if (r->trespasses) c->trespassed_at = now;
  int64_t late_for = r->late && is_working(c) ? r->running_for : 0;
  kin_tell(c->kin, c, late_for, now, last_round(now));
  if (is_rank(c, now)) kin_tell(c->node, c, late_for, now, last_round(now));
}

/* If another is on the card, it has yet to start: that one has half a slice left, on average. */
static bool is_newcomer(const struct contender *c, int64_t now) {
  return is_working(c) && c->open && now - c->switched_at < TIME_SLICE / 2;
}

static double part_of_card(const struct contender *c, const struct scene *scene, int64_t now) {
  int others = scene->runners - scene->newcomers;
  if (!c->reading.running || (others && is_newcomer(c, now))) return 0;
  return 1.0 / ((others ? others : scene->runners) + !is_working(c));
}

static struct scene survey(const struct card *card, int64_t now) {
  struct scene scene = {.highest = -1};
  for (int i = 0; i < card->group_count; i++) group_at(card, i)->highest = -1;
  FOR_EACH(c, card) {
    scene.runners += is_working(c);
    scene.newcomers += is_newcomer(c, now);
    scene.neighbours += c->active_at && now - c->active_at < NEIGHBOUR_FOR;
    if (c->active_at && now - c->active_at < HIGHER_FOR) {
      struct group *group = (struct group *)c->entity.group;
      scene.highest = (int)max_ns(scene.highest, top_of(&c->entity)->priority);
      if (group) group->highest = (int)max_ns(group->highest, c->entity.priority);
    }
    if (holds_card(c)) scene.holder = &c->entity;
  }
  return scene;
}

static enum want want_of(const struct contender *c, int64_t elapsed, int64_t now) {
  const struct reading *r = &c->reading;
  if (is_working(c) || r->waiting) {
    bool host_goes_on = c->gate && !r->host_waits && now - c->launched_at < SLEEP_AFTER;
    return host_goes_on && r->backlog < WORTH_A_SWITCH ? WANT_READY : WANT_STALLED;
  }
  double fill = (double)r->sparse / (double)elapsed;
  return fill >= FILLS_ALL ? WANT_READY : fill >= FILLS_SOME ? WANT_SOME : WANT_NOTHING;
}

/* The card's state is known only at each look, so the time between two is split between them. */
static void charge(struct contender *c, const struct scene *scene, int64_t now) {
  int64_t elapsed = max_ns(now - c->looked_at, MICROSECOND);
  double busy = part_of_card(c, scene, now);
  int64_t spanned = (int64_t)((c->busy + busy) / 2 * (double)elapsed);
  if (!c->gate) spanned = c->open * elapsed;
  int64_t dense = (int64_t)((double)spanned * c->dense_scale);
  int64_t sparse = min_ns(c->reading.sparse, elapsed - spanned);
  c->busy = busy;
  c->looked_at = now;
  c->totals.dense += spanned;
  c->totals.sparse += (int64_t)((double)sparse / c->sparse_scale);
  c->totals.running += c->reading.running * elapsed;
  if (c->open) {
    c->totals.open += c->entity.open * elapsed;
    c->ahead = max_ns(c->ahead - elapsed, -c->quantum);
  } else if (c->reading.waiting) {
    c->totals.held += elapsed;
    bool yields = !is_throttled(c) && scene->holder && outranks(scene->holder, &c->entity);
    c->totals.yielded += yields * elapsed;
  }
  enum want want = want_of(c, elapsed, now);
  c->doubted = holds_card(c) && want < WANT_READY && want < c->entity.want && !c->doubted;
  if (!c->doubted) c->entity.want = want;
  c->entity.running = (is_working(c) && c->reading.is_long) || now < c->rest_until;
  c->entity.used = dense + sparse;
}

static void set_quantum(struct card *card, struct entity *e, int64_t quantum, bool alone) {
  if (alone && e->limit < 1) quantum = min_ns(quantum, (int64_t)(e->limit * LONE_PERIOD));
  if (!e->holds || e->quantum > quantum) e->quantum = jittered(card, quantum);
}

static bool is_beside_higher(const struct contender *c, const struct scene *scene) {
  const struct group *group = (const struct group *)c->entity.group;
  return scene->highest > top_of(&c->entity)->priority ||
         (group && group->highest > c->entity.priority);
}

/* Short turns are for a lone gate. They would cut a paused member's turn into many stops. */
static void pace_groups(struct card *card, const struct scene *scene) {
  bool alone = scene->neighbours < 2;
  FOR_EACH(c, card) alone &= c->gate != NULL;
  for (int i = 0; i < card->group_count; i++) {
    struct group *group = group_at(card, i);
    set_quantum(card, &group->entity, group->quantum, alone);
  }
}

static void set_pace(struct card *card, struct contender *c, const struct scene *scene,
                     int64_t now) {
  bool alone = scene->neighbours < 2;
  if (!c->gate) {
    c->entity.quantum = c->quantum;
    c->entity.is_paused = true;
  } else {
    set_quantum(card, &c->entity, c->quantum, alone);
  }
  int64_t batch = alone && !may_spin(c, now) ? LONE_BATCH : CONTENDED_BATCH;
  c->batch = is_beside_higher(c, scene) ? BATCH_BESIDE_HIGHER : min_ns(batch, c->quantum);
  if (c->gate && c->gate->batch_ns != c->batch) c->gate->batch_ns = (uint32_t)c->batch;
}

/* For another tenant only a limit gives way, since turns come round soon enough by themselves. */
static bool is_needed_by_kin(const struct contender *c, int64_t now) {
  if (!c->reading.waiting || !may_spin(c, now)) return false;
  double debt = policy_debt(&c->entity);
  return kin_outweighs(c->kin, debt, last_round(now)) ||
         (is_rank(c, now) && is_throttled(c) && kin_outweighs(c->node, debt, last_round(now)));
}

static bool may_run(const struct contender *c, int64_t now) {
  if (c->entity.open || !c->gate) return c->entity.open;
  /* A batch that stands still may be waiting for that work, or be the remains of a fault. */
  if (dispatch_is_stuck(c) && c->reading.waiting) return true;
  /* Whether a blocked stream has come free shows only if its fence is open. */
  if (c->reading.blocked && !c->entity.want && !is_throttled(c)) return true;
  return is_needed_by_kin(c, now) || now < c->flush_until || now - c->open_at > LONGEST_HOLD;
}

static void set_gate(struct gw_gate *gate, bool open) {
  if (atomic_exchange(&gate->shut, !open) && open) futex_wake(&gate->shut);
}

void dispatch_leave_open(struct gw_gate *gate) {
  if (gate->shut) set_gate(gate, true);
  if (gate->batch_ns != LONE_BATCH) gate->batch_ns = LONE_BATCH;
}

/* A stop takes effect late, so a paused tenant is told of its whole turn at the start. */
static void give_turn(struct contender *c, int64_t now) {
  int64_t turn = (int64_t)((double)policy_turn_left(&c->entity) / c->dense_scale);
  int64_t length = max_ns(turn - c->ahead, 0);
  c->given += length;
  c->ahead += length;
  c->rest_until = max_ns(c->rest_until, now) + (int64_t)((double)length * (1 + c->rest));
  c->rest_until = min_ns(c->rest_until, now + 2 * PATIENCE);
}

static void act(struct contender *c, const struct scene *scene, int64_t now) {
  bool open = may_run(c, now);
  if (open && !c->open && c->reading.waiting && !scene->runners) c->busy = 1;
  if (open || !c->open_at) c->open_at = now;
  if (c->gate && !c->gate->shut != open) set_gate(c->gate, open);
  if (!c->gate && open && (!c->open || !c->entity.turn)) give_turn(c, now);
  if (c->open != open) c->switched_at = now;
  c->open = open;
  if (!c->gate || c->asleep || now - c->active_at < SLEEP_AFTER) return;
  /* It sleeps only after a look that followed the flag, so no launch can slip between the two. */
  c->asleep = atomic_exchange(&c->gate->asleep, true);
  c->bell_is_set = true;
}

bool dispatch_wake(struct contender *c, int64_t now) {
  if (!c->bell_is_set || c->gate->asleep) return false;
  c->bell_is_set = false;
  if (!c->asleep) return true;
  c->totals.open += c->open * (now - c->looked_at);
  c->asleep = false;
  c->looked_at = now;
  return true;
}

void dispatch_drop_dead(struct contender *c, is_dead_function is_dead, const void *tenant,
                        int64_t now) {
  if (c->gate && meter_drop_dead(c->gate, is_dead, tenant)) c->flush_until = now + HEARTBEAT;
}

static int64_t time_to_next_look(const struct contender *c, const struct scene *scene,
                                 int64_t now) {
  const struct reading *r = &c->reading;
  if (!c->gate && c->open) return max_ns(c->ahead, SHORTEST_POLL);
  if (!c->gate) return now < c->rest_until ? c->rest_until - now : INT64_MAX;
  if (c->asleep) return INT64_MAX;
  if (c->doubted) return SECOND_LOOK;
  if (c->open && scene->neighbours < 2) return USUAL_POLL;
  if (c->open) return clamp_ns(r->queued * c->batch / 2, SHORTEST_POLL, LONGEST_POLL);
  /* The end of its last batch is the end of its charge, and the start of someone's turn. */
  if (r->running && c->switched_at == now && !r->is_long) return SECOND_LOOK;
  if (r->running) return now - c->open_at < c->quantum ? SHORTEST_POLL : LONGEST_POLL;
  if (may_spin(c, now)) return USUAL_POLL; /* Another card may need its work, and cannot say. */
  bool only_waits = r->waiting && (c->entity.want == WANT_STALLED || is_throttled(c));
  return only_waits && !holds_card(c) ? INT64_MAX : USUAL_POLL;
}

int64_t dispatch(struct card *card, int64_t now) {
  int entities = card->count + card->group_count;
  if (!card->anyone_awake) { /* Nobody was waiting in the time since the last pass. */
    policy_step(card->contenders, entities, now - card->stepped_at);
    card->stepped_at = now;
  }
  FOR_EACH(c, card) look(card, c, now);
  struct scene scene = survey(card, now);
  FOR_EACH(c, card) {
    charge(c, &scene, now);
    set_pace(card, c, &scene, now);
  }
  pace_groups(card, &scene);
  int64_t wait = policy_step(card->contenders, entities, now - card->stepped_at);
  card->stepped_at = now;
  card->runners = scene.runners;
  card->anyone_awake = false;
  int64_t poll = INT64_MAX;
  FOR_EACH(c, card) {
    act(c, &scene, now);
    card->anyone_awake |= !c->asleep;
    poll = min_ns(poll, time_to_next_look(c, &scene, now));
  }
  if (poll < wait) wait = jittered(card, poll);
  return card->anyone_awake ? now + max_ns(wait, SECOND_LOOK) : INT64_MAX;
}
