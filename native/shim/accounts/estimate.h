/* What all of a tenant's processes hold on one card, by their slots and the agent's last reading.
 */
#ifndef GPUWARDEN_ESTIMATE_H
#define GPUWARDEN_ESTIMATE_H

#include "readings.h"

struct slice {
  int64_t cap, used; /* Managed memory within the tenant's grant is in neither. */
  int64_t left; /* under both the tenant's cap and its owner's budget; negative if it is over */
};

struct estimate {
  struct slice slice;
  int64_t resident, swapped;
  int64_t spare_managed; /* what is left of the grant beyond the cap */
  bool doubtful;
  bool is_by_budget; /* that leaves less than the tenant's own cap */
};

/* The size of the card that the tenant sees, or zero if it has neither a cap nor a budget. */
static inline int64_t estimate_cap(const struct gw_gpu_limits *limits) {
  int64_t cap = limits->memory_cap, budget = limits->budget;
  return cap && budget ? min_ns(cap, budget) : cap + budget;
}

/* `own` is this process's card, if it has used it. The caller then holds charges_lock. */
struct estimate estimate_of(const struct pages *pages, int gpu, const struct card *own,
                            enum evidence evidence);

#endif
