/* What all tenants of one person hold, by the ledger that they share. */
#ifndef GPUWARDEN_LEDGER_H
#define GPUWARDEN_LEDGER_H

#include "readings.h"

/* What the person holds on that GPU outside this tenant's slots. Never clears `doubtful`. */
int64_t ledger_others(const struct pages *pages, int gpu, enum evidence evidence, bool *doubtful);

/* If this card would be one too many for the person, a bit for each GPU that they are on. Its own
 * is among them, so the answer is zero only if the card is allowed. Needs charges_lock. */
uint32_t ledger_cards_in_the_way(const struct card *card, enum evidence evidence);

#endif
