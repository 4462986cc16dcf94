/* Ranks of a job spin on the card while they wait for each other. If a gate holds one of them, the
 * other runs up a debt and is held in its turn, for longer. So a late batch opens gates. */
#ifndef GPUWARDEN_KIN_H
#define GPUWARDEN_KIN_H

#include <stdbool.h>
#include <stddef.h>

#include "timing.h"

/* A tenant is let go for a late batch once that has run for this part of its debt. Each round of
 * spinning then leaves a smaller debt than the last, and a batch that is only long gains little. */
#define SPIN_PER_DEBT 0.25
/* Ranks in two tenants soon spin for this long, and a kernel whose length merely varies seldom
 * takes it. Such tenants are then let go for each other, for so long that finding out again costs
 * little. */
#define TELLTALE_SPIN (100 * MILLISECOND)
#define RANK_FOR (60 * SECOND)

/* The oldest batch that is late now, of one tenant or of the whole node. */
struct kin {
  const void *late_one; /* its contender */
  int64_t late_at, late_for, rank_until;
};

static inline bool kin_is_late(const struct kin *kin, int64_t since) {
  return kin->late_one && kin->late_at >= since;
}

/* `late_for` is zero if the contender has no late batch. News from before `since` is stale. */
static inline void kin_tell(struct kin *kin, const void *contender, int64_t late_for, int64_t now,
                            int64_t since) {
  if (kin->late_one == contender) kin->late_one = NULL;
  if (late_for && (!kin_is_late(kin, since) || late_for > kin->late_for)) {
    *kin = (struct kin){contender, now, late_for, kin->rank_until};
  }
  if (late_for > TELLTALE_SPIN) kin->rank_until = now + RANK_FOR;
}

static inline bool kin_outweighs(const struct kin *kin, double debt, int64_t since) {
  return kin_is_late(kin, since) && (double)kin->late_for > SPIN_PER_DEBT * debt;
}

#endif
