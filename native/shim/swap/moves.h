/* Copies blocks to the host and back. The door is shut, the process has no work queued, and the
 * caller keeps the contexts and holds the blocks' lock. */
#ifndef GPUWARDEN_MOVES_H
#define GPUWARDEN_MOVES_H

#include "blocks.h"

/* Until the card's `swapped` is at least `least`. Returns the obstacle, if there is one. */
int moves_out(struct card *card, int64_t least, int64_t most);

/* Everything of every card, for which room has been taken, or else nothing. If a card is full it
 * waits for up to `patience` at a time, since a neighbour's blocks may be on their way out. */
CUresult moves_in(int64_t patience);

#endif
