/* One pass over a card: reads the gates, asks the policy, and opens or shuts them. The scheduler
 * does this for every card, and a shim for its own tenant while there is no scheduler. */
#ifndef GPUWARDEN_DISPATCH_H
#define GPUWARDEN_DISPATCH_H

#include "kin.h"
#include "meter.h"
#include "policy.h"
#include "table.h"

/* One tenant on one card. A new one has zeros below its `node`. */
struct contender {
  struct entity entity; /* first, so that the policy's pointers are ours too */
  int64_t quantum;
  double dense_scale, sparse_scale, rest;
  /* NULL for a paused tenant, which is taken to have work, and to use all of its turns. */
  struct gw_gate *gate;
  struct kin *kin, *node; /* with no `node`, it is never let go for another tenant */

  struct totals totals;
  int64_t batch; /* how long its shims are told to make them */
  struct reading reading;
  bool open, asleep, bell_is_set, doubted;
  double busy; /* its part of the card at the last look */
  int64_t looked_at, launched_at, active_at, open_at, switched_at, trespassed_at;
  int64_t flush_until; /* the gate is open until then, for the fences of a process that has ended */
  /* For a paused tenant: the turns that it has been given, and how much of them is yet to come. */
  int64_t given, ahead, rest_until;
  struct meter meter;
};

/* One person's tenants on one card. */
struct group {
  struct entity entity; /* first, as in a contender */
  int64_t quantum;
  int highest; /* of its members' priorities that have lately had work */
};

struct card {
  struct entity **contenders; /* `count` of them, and then their groups */
  int count, group_count, runners;
  bool anyone_awake;
  int64_t stepped_at;
  unsigned seed;
};

/* Returns when the card next needs a pass, or INT64_MAX if a bell will say. */
int64_t dispatch(struct card *card, int64_t now);

/* A batch has been on the card for so long that nobody waits for it. */
bool dispatch_is_stuck(const struct contender *contender);

/* After a bell. False unless the contender's shims have asked for a look. */
bool dispatch_wake(struct contender *contender, int64_t now);

/* Forgets the streams of processes that have ended. Call it with each heartbeat. */
void dispatch_drop_dead(struct contender *contender, is_dead_function is_dead, const void *tenant,
                        int64_t now);

/* For a gate that is no longer worked. */
void dispatch_leave_open(struct gw_gate *gate);

#endif
