/* The shared memory that the agent hands over. */
#ifndef GPUWARDEN_PAGES_H
#define GPUWARDEN_PAGES_H

#include <stdbool.h>
#include <sys/types.h>

#include "contract.h"
#include "cuda_driver.h"

struct pages {
  const struct gw_limits *limits;
  struct gw_ledger *ledger;
  struct gw_board *board; /* NULL under an agent that has none */
  int seat; /* negative in the child of a fork, until the agent gives it one of its own */
  int ledger_fd;
  ino_t ledger_inode;
};

/* NULL until an agent has answered. Pages stay mapped for good, so the last limits outlive it. */
extern const struct pages *_Atomic link_pages;

/* On success `ledger_fd` is kept. `board_fd` may be -1. */
bool pages_adopt(int limits_fd, int ledger_fd, int board_fd, uint32_t seat);
void pages_leave_seat(void);

/* Where that GPU is in the pages, or -1. */
int pages_slot(const struct pages *pages, const CUuuid *gpu);

/* True only if the seat's process is known to be gone. */
bool pages_seat_is_vacant(const struct pages *pages, int seat);

#endif
