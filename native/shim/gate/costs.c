#include "costs.h"

#include <stdlib.h>

#include "driver.h"
#include "timing.h"

enum { WAYS = 4 };

/* A kernel's cost can change with its arguments, so launches are timed again, at random. On
 * average that is after so much work, counting each launch as at least a 1,024th of it. */
#define BETWEEN_TIMINGS (4 * MILLISECOND)
/* What a pair of events adds to a kernel's time. On an idle stream it is as long as the host takes
 * between the two, unless that is so long that the host must have been interrupted. */
#define LEAST_OVERHEAD (3 * MICROSECOND)
#define MOST_OVERHEAD (500 * MICROSECOND)
/* For how long an empty kernel keeps the card busy, by NVML. */
#define LEAST_COST (2 * MICROSECOND)

uint64_t costs_key(const void *kernel, uint64_t size) {
  /* Sizes within a factor of two share a key, so that changing shapes are not always new. */
  uint64_t size_class = (uint64_t)__builtin_clzll(size | 1);
  return ((uint64_t)(uintptr_t)kernel << 6 | size_class) * UINT64_C(0x9e3779b97f4a7c15) + 1;
}

struct cost *costs_find(struct costs *costs, uint64_t key) {
  struct cost *set = &costs->entries[(key >> 40) % (COST_ENTRIES / WAYS) * WAYS], *cost;
  for (cost = set; cost < set + WAYS && cost->key; cost++) {
    if (cost->key == key) return cost;
  }
  if (cost == set + WAYS) cost = &set[rand_r(&costs->seed) % WAYS];
  *cost = (struct cost){.key = key};
  return cost;
}

bool costs_may_skip(struct costs *costs, const struct cost *cost) {
  costs->until_timing -= max_ns(cost->mean, BETWEEN_TIMINGS / 1024);
  return costs->until_timing > 0 && (cost->mean || cost->is_being_timed);
}

/* Its launch could not get the context's lock again. */
static bool is_abandoned(const struct timing *timing, int64_t now) {
  return timing->stage == TIMING_BEGUN && now - timing->began_at > SECOND;
}

struct timing *costs_begin_timing(struct costs *costs, struct cost *cost, CUstream stream) {
  if (!cost->was_launched) { /* The first launch also loads the kernel. */
    cost->was_launched = true;
    return NULL;
  }
  costs->until_timing = rand_r(&costs->seed) % (2 * BETWEEN_TIMINGS);
  struct timing *timing = costs->timings;
  int64_t now = now_ns();
  while (timing->stage != TIMING_FREE && !is_abandoned(timing, now)) {
    if (++timing == costs->timings + TIMINGS) return NULL;
  }
  if (!timing->start && driver.cuEventCreate(&timing->start, 0)) return NULL;
  if (!timing->end && driver.cuEventCreate(&timing->end, 0)) return NULL;
  timing->began_at = now;
  if (driver.cuEventRecord(timing->start, stream)) return NULL;
  timing->key = cost->key;
  timing->stage = TIMING_BEGUN;
  return timing;
}

void costs_end_timing(struct costs *costs, struct timing *timing, CUstream stream, bool was_idle) {
  if (timing->stage != TIMING_BEGUN) return;
  timing->overhead =
      clamp_ns(was_idle * (now_ns() - timing->began_at), LEAST_OVERHEAD, MOST_OVERHEAD);
  bool ended = !driver.cuEventRecord(timing->end, stream);
  timing->stage = ended ? TIMING_ENDED : TIMING_FREE;
  costs->timings_ended += ended;
  costs_find(costs, timing->key)->is_being_timed = ended;
}

/* Goes on round the ring until it meets one that is not ready, and looks past that the next time.
 */
void costs_learn(struct costs *costs) {
  while (costs->timings_ended) {
    struct timing *timing = &costs->timings[costs->cursor++ % TIMINGS];
    if (timing->stage != TIMING_ENDED) continue;
    float ms;
    CUresult result = driver.cuEventElapsedTime(&ms, timing->start, timing->end);
    if (result == CUDA_ERROR_NOT_READY) return;
    struct cost *cost = costs_find(costs, timing->key);
    timing->stage = TIMING_FREE;
    costs->timings_ended--;
    cost->is_being_timed = false;
    if (result) continue;
    int64_t ns = max_ns((int64_t)((double)ms * MILLISECOND) - timing->overhead, LEAST_COST);
    cost->least = cost->least ? min_ns(cost->least, ns) : ns;
    cost->mean = cost->mean ? (cost->mean + ns) / 2 : ns;
  }
}
