/* What is the tenant's own among all that NVML shows of a card. */
#ifndef GPUWARDEN_VIEW_H
#define GPUWARDEN_VIEW_H

#include "driver.h"
#include "pages.h"

struct view {
  const struct gw_limits *limits;
  int32_t usage;          /* as in gw_gpu_limits */
  uint64_t pid_namespace; /* this process's */
};

/* An array whose entries each have a pid. */
struct entries {
  void *first;
  unsigned count;
  size_t size, pid_at;
};

static inline unsigned *pid_of(const struct entries *entries, unsigned index) {
  return (unsigned *)((char *)entries->first + index * entries->size + entries->pid_at);
}

/* False for a MIG device. */
bool view_uuid(nvmlDevice_t device, CUuuid *uuid);

/* False if the driver's answers are to stand: the tenant has no limit on that card, or there is no
 * agent to say what is its own. */
bool view_open(nvmlDevice_t device, struct view *view);

/* Keeps the entries of the tenant's processes, with the pids that this process knows them by. */
void view_keep_own(const struct view *view, struct entries *entries);

/* The first number of the driver's version, or zero. */
int view_driver_branch(void);

#endif
