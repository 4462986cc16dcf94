/* The shim's mover and waker, with orders from the clock. The agent's come seconds apart, which is
 * too seldom to meet a race. */
#define GPUWARDEN_ORDERS_H
#include "accounts/slice.h"
#include "link.h"

#define ROUND (40 * MILLISECOND)
#define link_await_nudge(seen, at_most) ((void)(seen), sleep_ns(MILLISECOND))

struct order {
  int64_t least, most, keep;
  bool suspended;
};

static struct order order_for(__attribute__((unused)) struct card *card) {
  int64_t now = now_ns(), round = now / ROUND;
  int64_t least = now % ROUND < ROUND / 3 ? (2 + round % 5 * 6) * MEBIBYTE : 0;
  return (struct order){least, MOST_BYTES, round % 2 ? MOST_BYTES : 0, false};
}

static void orders_call_agent(void) { FOR_EACH_CARD(card) readings_ask(card); }

#include "swap/mover.c"
#include "swap/wake.c"

/* How often memory has come back, and how much the accounts hold. */
__attribute__((visibility("default"))) void forced_figures(long *wakes, long *bytes) {
  const struct card *card = charges_cards;
  charges_lock();
  *wakes = (long)charges_swapping.wakes;
  *bytes = labs(card->settled) + labs(card->pending) + labs(card->movable) + labs(card->swapped);
  charges_unlock(NULL);
}
