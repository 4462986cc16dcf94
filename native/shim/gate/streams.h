/* Stream priority: a high tenant's streams go in the upper half of the card's range, and a low
 * one's in the lower half. It is set at a launch, so it reaches default streams and follows a
 * change. */
#ifndef GPUWARDEN_STREAMS_H
#define GPUWARDEN_STREAMS_H

#include <stdbool.h>

#include "cuda_driver.h"

enum { PLACINGS = 1024 };

/* The priorities that the tenant itself gave to the streams that were last moved. */
struct placings {
  unsigned count;
  struct placing {
    unsigned long long stream_id;
    int own, given;
  } ring[PLACINGS];
};

/* What was last done for one stream. */
struct placed {
  bool known;
  unsigned long long stream_id;
  int priority;
};

/* The stream's context must be current. */
void streams_place(struct placings *placings, struct placed *placed, CUstream stream, int priority);

#endif
