/* Which processes are paced, and when each runs. */
#ifndef GPUWARDEN_TIMETABLE_H
#define GPUWARDEN_TIMETABLE_H

#include "order.h"
#include "turns.h"

/* Returns zero, or the errno that keeps the process from being held. */
int timetable_obey(const struct order *order, int64_t now);

void timetable_take_turn(struct turn turn, int64_t now);

/* Stops and resumes whatever is due. Returns when to call again, or INT64_MAX. */
int64_t timetable_advance(int64_t now);

void timetable_clear(void);

#endif
