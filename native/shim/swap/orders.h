/* What the agent asks of this process. Nothing is asked while it is away or silent. */
#ifndef GPUWARDEN_ORDERS_H
#define GPUWARDEN_ORDERS_H

#include "accounts/slice.h"

struct order {
  int64_t least, most, keep;
  bool suspended;
};

static inline struct order order_for(struct card *card) {
  struct order order = {0};
  charges_lock();
  if (readings_go_on(card) && card->pages->slot >= 0) {
    const struct gw_limits *limits = card->pages->limits;
    const struct gw_swap_order *given = &limits->orders[card->gpu][card->pages->slot];
    order = (struct order){given->least, given->most, given->keep, limits->suspended};
  }
  charges_unlock(NULL);
  return order;
}

static inline void orders_call_agent(void) { FOR_EACH_CARD(card) readings_ask(card); }

#endif
