/* The tenant's slice of one card: what all its processes hold, and whether more will fit. */
#ifndef GPUWARDEN_SLICE_H
#define GPUWARDEN_SLICE_H

#include "charges.h"

struct slice {
  int64_t cap, used; /* Managed memory within the tenant's grant is in neither. */
};

/* False if the tenant has no cap on that card. Each of these may wait briefly for the agent. */
bool slice_read(const CUuuid *uuid, struct slice *slice);

/* Sets its memory aside if it fits. */
bool slice_try(const struct pending_allocation *pending);

/* Whether the tenant is within its cap as things stand. */
bool slice_holds(struct card *card);

/* Whether the tenant is so far under its cap that a page for each thread cannot matter. */
bool slice_is_roomy(const struct card *card);

/* Counts a refusal, and gives the error to return for it. */
CUresult slice_refuse(struct card *card, int64_t bytes, bool managed);

/* Passes on the driver's answer to a request for memory, and counts it if the card was full. */
CUresult slice_answered(struct card *card, CUresult result);

/* Never waits. Zero if there is none. */
int64_t slice_cap(const CUuuid *uuid);

#endif
