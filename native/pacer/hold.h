/* Stopping and resuming one process, by signal or by the v2 freezer. */
#ifndef GPUWARDEN_HOLD_H
#define GPUWARDEN_HOLD_H

#include <stdbool.h>
#include <stdio.h>

#include "order.h"
#include "procfs.h"
#include "wrappers.h"

struct hold {
  struct target target;
  int pidfd;
  int row; /* among the stops */
  bool held;
  int error; /* the errno with which the last stop failed, or zero */
  /* These are -1 until first needed, then kept: opening them is a third of the cost of a turn. */
  int freezer, status_fd;
  int tripwire[2];
  struct wrappers wrappers;
};

/* It takes over the pidfd. */
struct hold hold_begin(const struct target *target, int pidfd, int row);

/* Resumes the process, and closes everything. */
void hold_end(struct hold *hold);

/* Does nothing to a process that someone else has stopped. */
void hold_stop(struct hold *hold);

/* All clear unless it is held. Reading this is the largest cost of a turn, so it is passed on. */
struct process_status hold_status(struct hold *hold);

/* Unless it is held by its cgroup, the status must have just been read. */
void hold_resume(struct hold *hold, struct process_status status);
bool is_asked_to_end(struct process_status status);

/* Undoes the stops that a lost pacer recorded, and lists the pids in `resumed` unless it is NULL.
 */
void hold_undo_all(const struct target *targets, int count, FILE *resumed);

#endif
