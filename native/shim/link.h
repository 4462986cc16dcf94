/* The connection to the agent. */
#ifndef GPUWARDEN_LINK_H
#define GPUWARDEN_LINK_H

#include "pages.h"

/* What the rest of the shim must hear of. */
struct link_listener {
  void (*welcomed)(void); /* An agent has handed over pages. */
  void (*forked)(void);   /* This is the child of a fork. */
};

extern const struct link_listener *_Atomic link_listener;
extern atomic_bool link_ready;

/* Waits a bounded time for the agent, then keeps the connection up from a thread. */
void link_start(void);

/* Which of GW_HAS_GATE and GW_HAS_CAP apply to this tenant. */
static inline uint64_t link_limits(void) {
  if (!link_ready) link_start();
  const struct pages *pages = link_pages;
  return pages ? pages->limits->limited : 0;
}

bool link_is_up(void);

/* Wakes the scheduler. If that fails, it looks at its next heartbeat. */
void link_ring_bell(void);

/* A thread that takes none of the program's signals. */
bool link_start_thread(void *(*run)(void *));

/* Rises at each of the agent's nudges, and when it comes or goes. */
extern _Atomic uint32_t link_nudges;
void link_await_nudge(uint32_t seen, int64_t at_most);

/* False if there is no agent to ask. */
bool link_ask_for_reading(int gpu);

#endif
