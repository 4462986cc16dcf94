#include "groups.h"

#include <stdlib.h>

/* By then the largest debt has been repaid, even at the smallest limit. */
#define KEPT_FOR ((int64_t)(LARGEST_DEBT / LEAST_RESERVATION))

struct kept {
  struct group group; /* first, so that its pointers are ours too */
  uint64_t domain, id;
  int members;
  int64_t left_at;
  struct kept *next;
};

static struct kept *all;

static struct kept *find(uint64_t domain, uint64_t id, int64_t now) {
  for (struct kept **at = &all, *k; (k = *at);) {
    if (k->domain == domain && k->id == id) return k;
    if (!k->members && now - k->left_at > KEPT_FOR) {
      *at = k->next;
      free(k);
    } else {
      at = &k->next;
    }
  }
  return NULL;
}

struct group *groups_join(uint64_t domain, uint64_t id, int64_t now) {
  struct kept *k = find(domain, id, now);
  if (!k) {
    if (!(k = malloc(sizeof *k))) return NULL;
    *k = (struct kept){.group.entity.is_group = true, .domain = domain, .id = id, .next = all};
    all = k;
  } else if (!k->members) { /* It has slept since. */
    struct entity *alone = &k->group.entity;
    policy_step(&alone, 1, now - k->left_at);
  }
  k->members++;
  return &k->group;
}

void groups_leave(struct group *group, int64_t now) {
  struct kept *k = (struct kept *)group;
  if (--k->members) return;
  k->left_at = now;
  group->entity.holds = false;
}

int groups_list(uint64_t domain, struct entity **entities) {
  int count = 0;
  for (struct kept *k = all; k; k = k->next) {
    if (k->members && k->domain == domain) entities[count++] = &k->group.entity;
  }
  return count;
}
