/* What the agent tells its pacer. gpuwarden/enforce/pacer.py mirrors it. Both come from one
 * package and start together, so this needs no version. */
#ifndef GPUWARDEN_ORDER_H
#define GPUWARDEN_ORDER_H

#include <stdint.h>

enum { CGROUP_PATH_SIZE = 4096 };

/* A process, and how to stop it. This is also the journal's record. */
struct target {
  int64_t pid;
  uint64_t start_ticks;
  char cgroup[CGROUP_PATH_SIZE]; /* the v2 cgroup to freeze, or empty to use signals */
};

/* Comes with the process's pidfd, and may end after the cgroup's last character. */
struct order {
  int64_t period_ns; /* zero lets the process go */
  int64_t offset_ns, length_ns, longest_stop_ns;
  struct target target;
};

#endif
