/* The shared memory that the agent hands over. */
#ifndef GPUWARDEN_PAGES_H
#define GPUWARDEN_PAGES_H

#include <stdbool.h>
#include <sys/types.h>

#include "contract.h"
#include "cuda_driver.h"

/* A file in which the process holds a record lock, to show that it lives. */
struct locked_file {
  int fd;
  ino_t inode;
};

struct pages {
  const struct gw_limits *limits;
  struct gw_counters *counters;
  int slot; /* negative in the child of a fork, until the agent gives it one of its own */
  const struct pages *older;
  struct gw_ledger *ledger; /* NULL if the tenant's owner has no budget */
  int account;              /* negative as `slot` is */
  struct locked_file counters_file, ledger_file;
};

/* NULL until an agent has answered. Pages stay mapped for good, so the last limits outlive it. */
extern const struct pages *_Atomic link_pages;

/* On success `counters_fd` is kept, and so is `ledger_fd`, which is negative if there is none. */
bool pages_adopt(int limits_fd, int counters_fd, int ledger_fd, const struct gw_welcome *welcome);
void pages_leave_slot(void);

/* Where that GPU is in the pages, or -1. */
int pages_find_gpu(const struct pages *pages, const CUuuid *uuid);

/* True only if the slot's process is known to be gone. */
bool pages_slot_is_vacant(const struct pages *pages, int slot);
bool pages_account_is_vacant(const struct pages *pages, int account);

#endif
