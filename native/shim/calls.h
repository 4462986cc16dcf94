/* Counts the calls that give a card work, so that the agent can be sure that a process is idle.
 * NVML misses light work, and any work that a neighbour's hides. */
#ifndef GPUWARDEN_CALLS_H
#define GPUWARDEN_CALLS_H

#include "pages.h"

extern _Atomic uint64_t calls_made;

static inline void calls_post(uint64_t count) {
  const struct pages *pages = link_pages;
  if (!pages || pages->slot < 0) return;
  atomic_store_explicit(&pages->counters->slots[0][pages->slot].calls, count, memory_order_relaxed);
}

/* Only a change matters, so threads may lose each other's counts, and no launch pays for a lock. */
static inline void calls_count(void) {
  uint64_t count = atomic_load_explicit(&calls_made, memory_order_relaxed) + 1;
  atomic_store_explicit(&calls_made, count, memory_order_relaxed);
  calls_post(count);
}

#endif
