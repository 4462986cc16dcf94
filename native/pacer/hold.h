/* Stopping and resuming one process, by signal or by the v2 freezer. */
#ifndef GPUWARDEN_HOLD_H
#define GPUWARDEN_HOLD_H

#include <stdbool.h>

#include "order.h"

struct hold {
  struct target target;
  int pidfd;
  int slot; /* in the journal */
  bool held;
  int tripwire[2];
};

/* Does nothing to a process that someone else has stopped, or if the stop cannot be recorded. */
void hold_stop(struct hold *hold);
void hold_resume(struct hold *hold);

/* Whether it is held with a signal pending that asks it to end. */
bool hold_keeps_it_from_ending(const struct hold *hold);

/* Undoes a stop that an earlier pacer recorded. False if the process is gone. */
bool hold_undo(const struct target *target);

#endif
