/* Where a block's contents lie while it is swapped out. They are the process's own private memory,
 * so its cgroup pays for them, and no other process or fork ever sees them. */
#ifndef GPUWARDEN_HOST_PAGES_H
#define GPUWARDEN_HOST_PAGES_H

#include <stdbool.h>

struct block;

/* For each block in the list that is moving. All of these need the blocks' lock. */
bool host_pages_get(struct block *list);

/* In the current context. A copy works without, at a third of the speed. */
void host_pages_pin(struct block *block);

void host_pages_drop(struct block *block);

#endif
