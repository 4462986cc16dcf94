/* Which processes are paced, and when each runs. */
#ifndef GPUWARDEN_TIMETABLE_H
#define GPUWARDEN_TIMETABLE_H

#include "order.h"

/* Takes over the pidfd. */
void timetable_obey(const struct order *order, int pidfd, int64_t now);

/* Stops and resumes whatever is due. Returns when to call again, or INT64_MAX. */
int64_t timetable_advance(int64_t now);

void timetable_clear(void);

#endif
