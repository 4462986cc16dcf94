/* A sorted set of address ranges that do not overlap. */
#ifndef GPUWARDEN_SIM_RANGES_H
#define GPUWARDEN_SIM_RANGES_H

#include "protocol.h"

typedef struct {
  uint64_t start, size;
  void *item;
} Range;

typedef struct {
  Range *all; /* A pointer into it is good until the set next changes. */
  size_t count, capacity;
} Ranges;

static inline uint64_t round_up(uint64_t value, uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

static inline uint64_t range_end(const Range *range) { return range->start + range->size; }

/* Returns false if the host has no memory. */
bool ranges_add(Ranges *ranges, Range range);
void ranges_remove(Ranges *ranges, Range *range);
void ranges_clear(Ranges *ranges);

/* These return NULL if there is no such range. */
Range *ranges_starting_at(const Ranges *ranges, uint64_t start);
Range *ranges_overlapping(const Ranges *ranges, uint64_t start, uint64_t size);
Range *ranges_holding(const Ranges *ranges, uint64_t start, uint64_t size);

/* The lowest aligned address with room between `from` and `to`, or 0. */
uint64_t ranges_first_fit(const Ranges *ranges, uint64_t from, uint64_t to, uint64_t size,
                          uint64_t alignment);

#endif
