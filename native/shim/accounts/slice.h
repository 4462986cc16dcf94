/* The tenant's slice of one card: what all its processes hold, and whether more will fit. */
#ifndef GPUWARDEN_SLICE_H
#define GPUWARDEN_SLICE_H

#include "estimate.h"

/* False if the tenant has no cap on that card. Each of these may wait briefly for the agent. */
bool slice_read(const CUuuid *uuid, struct slice *slice);

/* Sets its memory aside if it fits. Where the agent hands out the card's room, it waits for that.
 */
bool slice_try(const struct pending_allocation *pending);

/* Whether the tenant is within its cap as things stand. */
bool slice_holds(struct card *card);

/* Whether the tenant is so far under its cap that a page for each thread cannot matter. */
bool slice_is_roomy(const struct card *card);

/* Counts a refusal, and gives the error to return for it. */
CUresult slice_refuse(struct card *card, int64_t bytes, bool managed);

/* Passes on the driver's answer to a request for memory, and notes it if the card was full. */
CUresult slice_answered(struct card *card, CUresult result);

/* After any call that ran out of memory. If a full card was the cause, it waits a little for room,
 * or else counts the failure. `since` starts as zero. */
bool slice_try_again(int64_t *since);

/* Sets aside the room for all that is swapped out, if it has been given, or if nobody hands it out,
 * which clears `is_promised`. Whatever the answer, slice_end_return gives up what is left. */
bool slice_reserve_return(struct card *card, bool *is_promised);
void slice_end_return(struct card *card);

/* What the card could give the tenant, after any swapping. */
int64_t slice_card_free(const CUuuid *uuid, int64_t by_driver);

/* Never waits. Zero if there is none. */
int64_t slice_cap(const CUuuid *uuid);

#endif
