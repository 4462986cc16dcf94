/* The agent's readings of a card's memory: asking for one, and telling whether they go on. */
#ifndef GPUWARDEN_READINGS_H
#define GPUWARDEN_READINGS_H

#include "charges.h"

/* The agent refunds a dead process at its next reading. Without one, we must check for ourselves.
 */
enum evidence { UNASKED, FRESH, NO_AGENT };

/* Waits briefly for one that begins after the call. */
enum evidence readings_await(const struct pages *pages, int gpu);

/* Whether an agent has lately read the card. Needs charges_lock. */
bool readings_go_on(struct card *card);
void readings_ask(struct card *card); /* without waiting */

#endif
