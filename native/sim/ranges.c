#include "ranges.h"

#include <stdlib.h>
#include <string.h>

static size_t first_ending_after(const Ranges *ranges, uint64_t address) {
  size_t low = 0, high = ranges->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (range_end(&ranges->all[middle]) > address) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

bool ranges_add(Ranges *ranges, Range range) {
  if (ranges->count == ranges->capacity) {
    size_t capacity = ranges->capacity * 2 + 16;
    Range *all = realloc(ranges->all, capacity * sizeof *all);
    if (!all) return false;
    ranges->all = all;
    ranges->capacity = capacity;
  }
  size_t at = first_ending_after(ranges, range.start);
  memmove(ranges->all + at + 1, ranges->all + at, (ranges->count++ - at) * sizeof range);
  ranges->all[at] = range;
  return true;
}

void ranges_remove(Ranges *ranges, Range *range) {
  size_t at = range - ranges->all;
  memmove(range, range + 1, (--ranges->count - at) * sizeof *range);
}

void ranges_clear(Ranges *ranges) {
  free(ranges->all);
  *ranges = (Ranges){0};
}

Range *ranges_overlapping(const Ranges *ranges, uint64_t start, uint64_t size) {
  size_t at = first_ending_after(ranges, start);
  if (at == ranges->count) return NULL;
  Range *range = &ranges->all[at];
  return range->start <= start || range->start - start < size ? range : NULL;
}

Range *ranges_starting_at(const Ranges *ranges, uint64_t start) {
  Range *range = ranges_overlapping(ranges, start, 1);
  return range && range->start == start ? range : NULL;
}

Range *ranges_holding(const Ranges *ranges, uint64_t start, uint64_t size) {
  Range *range = ranges_overlapping(ranges, start, 1);
  return range && size <= range_end(range) - start ? range : NULL;
}

uint64_t ranges_first_fit(const Ranges *ranges, uint64_t from, uint64_t to, uint64_t size,
                          uint64_t alignment) {
  if (size > to) return 0;
  uint64_t start = round_up(from, alignment);
  for (size_t i = first_ending_after(ranges, start);
       i < ranges->count && ranges->all[i].start < start + size; i++) {
    start = round_up(range_end(&ranges->all[i]), alignment);
  }
  return start <= to - size ? start : 0;
}
