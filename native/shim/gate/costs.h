/* What each kernel, graph or copy is expected to cost, learnt by timing a launch of it now and
 * then. This sizes the batches, and is charged only where the card keeps up with the host. */
#ifndef GPUWARDEN_COSTS_H
#define GPUWARDEN_COSTS_H

#include <stdbool.h>

#include "cuda_driver.h"

enum { COST_ENTRIES = 4096, TIMINGS = 64 };

struct cost {
  uint64_t key;
  int64_t mean, least; /* zero until it has been timed */
  bool was_launched, is_being_timed;
};

struct costs {
  struct cost entries[COST_ENTRIES];
  struct timing {
    CUevent start, end;
    uint64_t key;
    int64_t began_at, overhead;
    enum { TIMING_FREE, TIMING_BEGUN, TIMING_ENDED } stage;
  } timings[TIMINGS];
  unsigned cursor, seed;
  int timings_ended;
  int64_t until_timing;
};

uint64_t costs_key(const void *kernel, uint64_t size);
struct cost *costs_find(struct costs *costs, uint64_t key);

/* Counts a launch. False if it should be offered to costs_begin_timing instead. */
bool costs_may_skip(struct costs *costs, const struct cost *cost);

/* These need the context to be current. A launch is timed between the first two. */
struct timing *costs_begin_timing(struct costs *costs, struct cost *cost, CUstream stream);
void costs_end_timing(struct costs *costs, struct timing *timing, CUstream stream, bool was_idle);
void costs_learn(struct costs *costs);

#endif
