/* What all of a tenant's processes hold on one card, by their slots and the agent's last reading.
 */
#ifndef GPUWARDEN_ESTIMATE_H
#define GPUWARDEN_ESTIMATE_H

#include "readings.h"

struct slice {
  int64_t cap, used; /* Managed memory within the tenant's grant is in neither. */
};

struct estimate {
  struct slice slice;
  int64_t resident, swapped;
  int64_t spare_managed; /* what is left of the grant beyond the cap */
  bool doubtful;
};

/* `own` is this process's card, if it has used it. The caller then holds charges_lock. */
struct estimate estimate_of(const struct pages *pages, int gpu, const struct card *own,
                            enum evidence evidence);

#endif
