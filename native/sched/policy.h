/* Who has the card now. This is a pure function of the accounts, and knows no clock or driver.
 *
 * One tenant at a time holds the card, for a turn of up to a quantum. Each has four accounts, in
 * nanoseconds of GPU time, and they are consulted in this order:
 *
 *   credit    grows at the tenant's limit and pays for all of its use. In debt, it cannot run.
 *   starved   grows at its reservation while it is kept waiting. Past a bound, it goes first.
 *             (Otherwise the highest priority goes first, and the next two decide within that.)
 *   owed      grows at its reservation, asleep or not. While it is positive it pays for turns.
 *   vtime     is charged for all other turns, divided by the weight. The lowest goes first.
 *
 * So with reservations of 20 and 40 and equal weights, `owed` pays for 20 and 40, `vtime` splits
 * the other 40 evenly, and the two get 40 and 60. If the second also has a limit of 50, it is in
 * debt for part of the time, and the first takes that: 50 and 50. If the first has the higher
 * priority, the second runs only when it has starved, which comes to its 40.
 *
 * A group has the same accounts. Time is divided between groups and ungrouped tenants first, and
 * then, by the same rule, among the members of the group that holds the card. So a member's terms
 * count only against its siblings. A group's turn is drawn out to the end of a paused member's, and
 * then a little for a gated sibling, so that a queue drains at its owner's cost and nobody else's.
 */
#ifndef GPUWARDEN_POLICY_H
#define GPUWARDEN_POLICY_H

#include <stdbool.h>

#include "timing.h"

/* How far behind its reservation a waiting tenant may fall, as time at that rate. Within it,
 * requests of a higher priority go first. */
#define PATIENCE (100 * MILLISECOND)
/* The same in GPU time, which bounds it for a large share: 2 points over 2 s. */
#define MOST_STARVED (40 * MILLISECOND)
/* The driver's own, between tenants that are on the card together. A peer cuts no turn shorter. */
#define TIME_SLICE (2 * MILLISECOND)
/* How long a paused member's queue is given to drain, beside two turns of its gated siblings. */
#define DRAIN (28 * MILLISECOND)
/* No group's turn is drawn out for that beyond so many quanta. */
enum { DRAIN_QUANTA = 3 };
/* Nobody who has work gets less, so that even the lowest priority can finish and exit. */
#define LEAST_RESERVATION 0.01
/* What a sleeper may save of its part by weight: enough to go before a holder in mid-turn. */
enum { SAVED_QUANTA = 2 };
/* The most that one long kernel, or a fault that looks like one, can make a tenant repay. */
#define LARGEST_DEBT (3 * SECOND)

enum want {
  WANT_NOTHING,
  WANT_SOME,    /* it is working, but the card keeps up with it and is partly idle */
  WANT_READY,   /* it has a little work queued, and its host is adding more */
  WANT_STALLED, /* its host waits for its queue, or that is long enough to be worth a switch */
};

/* A tenant or a group. A new one has zeros below its terms. */
struct entity {
  double reservation, limit; /* fractions of the card, with 1 for no limit */
  double weight;
  int priority;
  int64_t quantum;
  int64_t burst;        /* for how long `credit` and `owed` grow while it sleeps */
  struct entity *group; /* NULL at the top */
  bool is_group;
  bool is_paused; /* it would go on running if its turn were cut short; for a group, just now */

  /* What was seen of it. For a group, the policy works these out. */
  enum want want;
  bool running;  /* a long batch of its is on the card, and will end by itself */
  int64_t used;  /* since the last step */
  bool is_mixed; /* a group in which a paused member is at work, and a gated one is ready */

  double credit, starved, owed, vtime;
  bool throttled, overdue; /* `credit` and `starved` have passed their bounds, and not come back */
  bool holds, by_reservation, cut_in;
  bool had_more;            /* it has not run out of work since its last turn */
  int64_t turn, since_turn; /* how much of its turn it has had, and how long ago the last ended */

  bool open; /* the verdict: it may start more work */
};

/* Settles the `elapsed` time and sets each `open`. Returns for how long that can stand if the
 * holder is busy and nobody's want changes. */
int64_t policy_step(struct entity *const *entities, int count, int64_t elapsed);

/* How far it, or its group, is past its limit or ahead of its peers, in GPU time. */
double policy_debt(const struct entity *entity);

/* Of the holder's turn, if it uses all of that and nobody cuts it short. */
int64_t policy_turn_left(const struct entity *holder);

#endif
