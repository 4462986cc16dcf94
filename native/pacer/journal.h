/* The file in which each stop is recorded before it is made, so that a successor can undo it. */
#ifndef GPUWARDEN_JOURNAL_H
#define GPUWARDEN_JOURNAL_H

#include <stdbool.h>

#include "order.h"

enum { JOURNAL_SLOTS = 4096 };

/* Ends any pacer that holds the journal, passes each stop still recorded to `undo`, and empties it.
 * Returns NULL, or what went wrong. */
const char *journal_take_over(const char *path, void (*undo)(const struct target *));

bool journal_record(int slot, const struct target *target);
void journal_erase(int slot);

#endif
