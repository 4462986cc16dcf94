/* The shared memory that the agent hands over. */
#ifndef GPUWARDEN_PAGES_H
#define GPUWARDEN_PAGES_H

#include <stdbool.h>
#include <sys/types.h>

#include "contract.h"
#include "cuda_driver.h"

struct pages {
  const struct gw_limits *limits;
  struct gw_counters *counters;
  int slot; /* negative in the child of a fork, until the agent gives it one of its own */
  int counters_fd;
  ino_t counters_inode;
  const struct pages *older;
};

/* NULL until an agent has answered. Pages stay mapped for good, so the last limits outlive it. */
extern const struct pages *_Atomic link_pages;

/* On success `counters_fd` is kept. */
bool pages_adopt(int limits_fd, int counters_fd, uint32_t slot);
void pages_leave_slot(void);

/* Where that GPU is in the pages, or -1. */
int pages_find_gpu(const struct pages *pages, const CUuuid *uuid);

/* True only if the slot's process is known to be gone. */
bool pages_slot_is_vacant(const struct pages *pages, int slot);

#endif
