/* What the agent and its pacer tell each other. gpuwarden/enforce/order.py mirrors it. Both come
 * from one package and start together, so this needs no version. */
#ifndef GPUWARDEN_ORDER_H
#define GPUWARDEN_ORDER_H

#include <stdint.h>

enum { CGROUP_PATH_SIZE = 4095, MOST_TARGETS = 4096 };

/* A process, and how to stop it. This is also the journal's record. */
struct target {
  int64_t pid;
  uint64_t start_ticks;
  char cgroup[CGROUP_PATH_SIZE]; /* the v2 cgroup to freeze, or empty to use signals */
  uint8_t wrappers;              /* how many ancestors may stop when they see it stop */
};

/* It may end after the cgroup's last character. */
struct order {
  int64_t period_ns; /* zero lets the process go */
  int64_t length_ns; /* how much of each period it runs while the scheduler gives no turns */
  uint64_t serial;   /* of the row whose turns it takes */
  int64_t longest_stop_ns, wrappers;
  struct target target;
};

/* Answers an order that is not being carried out. All zeros is a heartbeat. */
struct report {
  int64_t pid;
  uint64_t start_ticks;
  int64_t error; /* an errno, with ENOSPC for no free row */
};

#endif
