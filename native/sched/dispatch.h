/* One pass over a card: reads the gates, asks the policy, and opens or shuts them. The scheduler
 * does this for every card, and a shim for its own tenant while there is no scheduler. */
#ifndef GPUWARDEN_DISPATCH_H
#define GPUWARDEN_DISPATCH_H

#include "meter.h"
#include "policy.h"

#define HEARTBEAT (200 * MILLISECOND)

/* What a tenant's cards know of each other. Its kernels on one may be waiting for another. */
struct kin {
  int64_t late_at;    /* when one of its batches was last seen to be late */
  int64_t refused_at; /* when it was last too deep in debt to be let go on that account */
};

/* Running totals, in nanoseconds. */
struct totals {
  int64_t dense, sparse;
  int64_t held, yielded; /* waiting at a shut gate: in all, and for a higher priority */
  int64_t open;
};

/* One tenant on one card. A new one has zeros below its `kin`. */
struct contender {
  struct entity entity; /* first, so that the policy's pointers are ours too */
  int64_t quantum;
  double dense_scale, sparse_scale;
  /* NULL for a paused tenant, which is taken to have work, and to use all of its turns. */
  struct gw_gate *gate;
  struct kin *kin;

  struct totals totals;
  struct reading reading;
  bool open, asleep, doubted;
  double busy; /* its part of the card at the last look */
  int64_t looked_at, active_at, open_at;
  struct meter meter;
};

struct card {
  struct entity **contenders;
  int count;
  int64_t stepped_at, handed_over_at;
  unsigned seed;
};

/* Returns when the card next needs a pass, or INT64_MAX if a bell will say. */
int64_t dispatch(struct card *card, int64_t now);

/* After its bell has rung. */
void dispatch_wake(struct contender *contender, int64_t now);

void dispatch_set_gate(struct gw_gate *gate, bool open);

#endif
