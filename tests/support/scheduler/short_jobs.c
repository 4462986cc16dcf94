/* One person runs job after job, each greedy for 5 ms, and then rests. Prints the part of the time
 * that their group was let have under a limit of 10 %, and its credit after the rest. */
#include <stdio.h>

#include "groups.h"

enum { JOBS = 2000, STEPS = 5 };

static struct group *join(int64_t now) {
  struct group *group = groups_join(0, 1, now);
  struct entity *e = &group->entity;
  e->limit = 0.1, e->weight = 1, e->quantum = 20 * MILLISECOND, e->burst = 250 * MILLISECOND;
  return group;
}

int main(void) {
  int64_t now = SECOND, used = 0;
  for (int i = 0; i < JOBS; i++) {
    struct group *group = join(now);
    struct entity job = {
        .limit = 1, .weight = 1, .quantum = SECOND, .group = &group->entity, .want = WANT_STALLED};
    struct entity *entities[] = {&job, &group->entity};
    policy_step(entities, 2, 0);
    for (int step = 0; step < STEPS; step++, now += MILLISECOND) {
      used += job.used = job.open * MILLISECOND;
      policy_step(entities, 2, MILLISECOND);
    }
    groups_leave(group, now);
  }
  double credit = join(now + 10 * SECOND)->entity.credit;
  printf("%f %f\n", (double)used / (double)(now - SECOND), credit / SECOND);
  return 0;
}
