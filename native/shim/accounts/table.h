/* A hash table from a non-zero address or handle to what is known about it. Not thread-safe. */
#ifndef GPUWARDEN_TABLE_H
#define GPUWARDEN_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct entry {
  uint64_t key; /* zero in an empty place */
  int64_t size;
  void *owner;
  struct card *card;
  int kind;
};

struct table {
  struct entry *entries;
  size_t capacity, count;
};

/* The pointer is good until the table next changes. */
struct entry *table_find(const struct table *table, uint64_t key);

/* Where the caller must now write an entry with that key. It may hold an earlier one. NULL if the
 * host is out of memory. */
struct entry *table_make_room(struct table *table, uint64_t key);

/* Replaces any entry with that key. False if the host is out of memory. */
bool table_put(struct table *table, struct entry entry);

bool table_take(struct table *table, uint64_t key, struct entry *out);

/* Removes each entry for which `visit` returns true. It may see one that it keeps twice. */
void table_sweep(struct table *table, bool (*visit)(const struct entry *, void *), void *argument);

#endif
