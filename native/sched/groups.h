/* The accounts of each person in each domain. They outlast the person's tenants, so that one who
 * starts many short jobs gets no fresh credit with each, and leaves no debt behind. */
#ifndef GPUWARDEN_GROUPS_H
#define GPUWARDEN_GROUPS_H

#include "dispatch.h"

/* Adds a member to a group, which is made if need be. NULL if there is no memory for that. */
struct group *groups_join(uint64_t domain, uint64_t id, int64_t now);

void groups_leave(struct group *group, int64_t now);

/* Writes the domain's groups that have members to `entities`, and returns how many they are. */
int groups_list(uint64_t domain, struct entity **entities);

#endif
