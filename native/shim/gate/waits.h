/* A thread that waits for the card spins in the driver, even while the gate is shut. So it waits
 * here first, for as long as a fence stands between it and what it is waiting for. */
#ifndef GPUWARDEN_WAITS_H
#define GPUWARDEN_WAITS_H

#include "context.h"

/* Each of these also ends the open batches, which the card would otherwise run unseen. */
void waits_for_stream(CUstream stream);
void waits_for_event(CUevent event);
void waits_for_context(CUcontext context); /* NULL is the current one */

/* Returns `result`, which is that of the driver's own wait. */
CUresult waits_end(CUresult result);

/* For a call that takes room in the driver's queue and no time on the card. A launch waits here,
 * and not in the driver, only if we know that the queue is full. */
void waits_count_entry(CUstream stream);

/* What stands before one stream's last batch, or before those of all streams. */
struct queue {
  struct gw_gate *gate;
  uint32_t fences, progress;
  bool is_running;    /* a batch that has others behind it */
  bool anything_runs; /* on any stream of the context */
};

/* A new one is all zeros. */
struct patience {
  int64_t since, stalled_for;
  uint32_t progress;
};

/* `newest` has a ticket for each stream, after which batches are left out. NULL leaves out none. */
struct queue waits_look(struct context_state *state, const struct stream_state *only,
                        const uint32_t *newest);

/* True once the queue has long stood still for some other cause than the gate. */
bool waits_is_spent(struct patience *patience, const struct queue *queue);

/* Sleeps a little, or until the gate opens. The context must not be locked. */
void waits_rest(struct patience *patience, const struct queue *queue, bool may_spin);

#endif
