/* The connection to the agent, and the pages that it hands over. */
#ifndef GPUWARDEN_LINK_H
#define GPUWARDEN_LINK_H

#include <stdbool.h>
#include <stddef.h>

#include "contract.h"

struct pages {
  const struct gw_limits *limits;
  struct gw_ledger *ledger;
};

/* NULL until an agent has answered. Pages stay mapped for good, so the last limits outlive it. */
extern const struct pages *_Atomic link_pages;
extern atomic_bool link_started;

/* Waits a bounded time for the agent, then keeps the connection up from a thread. */
void link_start(void);

static inline bool link_limited(void) {
  if (!link_started) link_start();
  const struct pages *pages = link_pages;
  return pages && pages->limits->limited;
}

#endif
