/* What the gate keeps for each CUDA context: its streams, events, clock and kernel costs. */
#ifndef GPUWARDEN_CONTEXT_H
#define GPUWARDEN_CONTEXT_H

#include <pthread.h>

#include "costs.h"
#include "lane.h"

enum { LANES = 64, SPARE_EVENTS = 256 };

struct context {
  pthread_mutex_t lock; /* never held while waiting at the gate, nor around the launch itself */
  _Atomic(CUcontext) handle;
  _Atomic int64_t used_at;
  struct context_state {
    bool known;
    unsigned long long id;
    CUuuid gpu;
    /* GPU time is known only as the distance between events. `clock_event` is the last one read. */
    CUevent clock_event;
    int64_t clock_gpu_time, gpu_to_host;
    int spare_count, lane_count;
    CUevent spare_events[SPARE_EVENTS];
    struct lane lanes[LANES];
    struct costs costs;
    struct placings placings;
  } state;
};

/* NULL if the lock cannot be had soon: its holder may be stuck in the driver, behind a kernel that
 * waits for this very launch. */
struct context *context_lock(CUcontext handle);
void context_unlock(struct context *context);

/* Must succeed before any event is touched. The driver reuses the handle of a destroyed context,
 * whose events are gone with it. The context must be current. */
bool context_verify(struct context *context, int64_t now);

CUevent context_take_event(struct context *context);
void context_return_event(struct context *context, CUevent event);

/* Takes a completed event and gives its GPU time. It ran between `recorded_at` and now. */
bool context_read_clock(struct context *context, CUevent event, int64_t recorded_at,
                        int64_t *gpu_time);

/* For the child of a fork, where the parent's contexts and locks mean nothing. */
void context_forget_all(void);

#endif
