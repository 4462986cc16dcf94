/* Where a block's contents lie while it is swapped out. They are the process's own private memory,
 * so its cgroup pays for them, and no other process or fork ever sees them. */
#ifndef GPUWARDEN_HOST_PAGES_H
#define GPUWARDEN_HOST_PAGES_H

#include "accounts/charges.h"

struct host_pages {
  char *start; /* NULL if there are none */
  int64_t size;
  CUcontext pinned_in;
  struct host_pages *next_new;
};

/* It adds them to a list, which host_pages_fill then has the kernel back. */
bool host_pages_map(struct host_pages *pages, int64_t size, struct card *card,
                    struct host_pages **list);
void host_pages_fill(const struct host_pages *list);

/* In the current context. A copy works without, at a third of the speed. */
void host_pages_pin(struct host_pages *pages);

void host_pages_drop(struct host_pages *pages, struct card *card);

#endif
