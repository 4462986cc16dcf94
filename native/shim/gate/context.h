/* What the gate keeps for each CUDA context: its streams, its kernels' costs, and the way by which
 * the card reaches the tenant's gate. */
#ifndef GPUWARDEN_CONTEXT_H
#define GPUWARDEN_CONTEXT_H

#include <pthread.h>

#include "costs.h"
#include "pages.h"
#include "streams.h"

/* A batch takes at least three of the driver's 1,020 queue entries, so no more can be queued. */
enum { MOST_STREAMS = 64, QUEUED_BATCHES = 512 };

/* Work on the legacy stream waits for all that is on blocking streams, and the other way round. */
enum side { NON_BLOCKING, BLOCKING, LEGACY };

/* A stream that has, or lately had, work. fences.c keeps it. */
struct stream_state {
  _Atomic(CUstream) handle; /* NULL once the program has destroyed it */
  pthread_t thread;         /* that last launched on it */
  struct gw_stream *shown;
  enum side side;
  int launches; /* in the open batch, and zero if there is none */
  int64_t expected;
  bool overdue; /* its queue has stood still for longer than we wait */
  uint32_t overdue_at;
  uint16_t entries, entries_before[QUEUED_BATCHES]; /* running counts, of the driver's queue */
  struct placed placed;
};

struct context {
  pthread_mutex_t lock; /* never held while asleep, nor around the launch itself */
  _Atomic(CUcontext) handle;
  struct context_state {
    bool known, faulted;
    unsigned long long id;
    CUdevice device;
    CUuuid uuid;
    CUevent probe;
    const struct pages *pages;
    int gpu;              /* in the pages, or -1 */
    struct gw_gate *gate; /* NULL until the card can reach it */
    CUdeviceptr gate_on_card;
    bool unreachable;
    enum side side; /* of the two, the one that may have open batches */
    int stream_count;
    struct stream_state streams[MOST_STREAMS];
    struct costs costs;
    struct placings placings;
  } state;
};

/* NULL if the lock cannot be had soon: its holder may be stuck in the driver, behind a kernel that
 * waits for this very launch. */
struct context *context_lock(CUcontext handle);
void context_unlock(struct context *context);

/* A context that is locked and current, with captures kept from seeing our calls. */
struct visit {
  struct context *context;
  struct context_state *state;
  bool pushed;
  int capture_mode;
};

bool context_begin_visit(struct visit *visit, CUcontext handle);
void context_end_visit(struct visit *visit);

static inline bool context_is_fenced(const struct context_state *state) {
  return state->gpu >= 0 && !state->faulted && state->pages->limits->gpus[state->gpu].fenced;
}

/* After a call has failed. A kernel that faults ends all of its context's batches, unmarked. */
void context_check_for_fault(struct context_state *state);

void context_forget_stream(CUstream stream);

/* After the program has destroyed one, or the primary one of a device. */
void context_drop(CUcontext handle);
void context_drop_primary(CUdevice device, bool (*is_primary)(CUcontext));

/* For the child of a fork, where the parent's contexts and locks mean nothing. */
void context_forget_all(void);

#endif
