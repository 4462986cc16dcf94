#include "table.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

static size_t home(const struct table *table, uint64_t key) {
  return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - __builtin_ctzll(table->capacity)));
}

static struct entry *place_of(const struct table *table, uint64_t key) {
  size_t at = home(table, key);
  while (table->entries[at].key && table->entries[at].key != key) {
    at = (at + 1) & (table->capacity - 1);
  }
  return &table->entries[at];
}

struct entry *table_find(const struct table *table, uint64_t key) {
  struct entry *entry = table->count ? place_of(table, key) : NULL;
  return entry && entry->key ? entry : NULL;
}

__attribute__((cold, noinline)) static bool grow(struct table *table) {
  size_t capacity = table->capacity ? 2 * table->capacity : FIRST_CAPACITY;
  struct table larger = {calloc(capacity, sizeof(struct entry)), capacity, table->count};
  if (!larger.entries) return false;
  for (size_t at = 0; at < table->capacity; at++) {
    struct entry entry = table->entries[at];
    if (entry.key) *place_of(&larger, entry.key) = entry;
  }
  free(table->entries);
  *table = larger;
  return true;
}

struct entry *table_make_room(struct table *table, uint64_t key) {
  if (!key || (2 * table->count >= table->capacity && !grow(table))) return NULL;
  struct entry *place = place_of(table, key);
  table->count += !place->key;
  return place;
}

bool table_put(struct table *table, struct entry entry) {
  struct entry *place = table_make_room(table, entry.key);
  if (place) *place = entry;
  return place;
}

/* Later entries move back into the gap, so that a search can stop at the first empty place. */
static void remove_at(struct table *table, size_t gap) {
  size_t mask = table->capacity - 1;
  for (size_t at = (gap + 1) & mask; table->entries[at].key; at = (at + 1) & mask) {
    if (((at - home(table, table->entries[at].key)) & mask) < ((at - gap) & mask)) continue;
    table->entries[gap] = table->entries[at];
    gap = at;
  }
  table->entries[gap].key = 0;
  table->count--;
}

bool table_take(struct table *table, uint64_t key, struct entry *out) {
  struct entry *entry = table_find(table, key);
  if (!entry) return false;
  *out = *entry;
  remove_at(table, (size_t)(entry - table->entries));
  return true;
}

void table_sweep(struct table *table, bool (*visit)(const struct entry *, void *), void *argument) {
  for (size_t at = 0; at < table->capacity; at++) {
    while (table->entries[at].key && visit(&table->entries[at], argument)) remove_at(table, at);
  }
}
