/* Reads from a tenant's gate what its streams are doing. The tenant can write anything there. */
#ifndef GPUWARDEN_METER_H
#define GPUWARDEN_METER_H

#include <stdbool.h>

#include "contract.h"

/* What the last look found. A new one is all zeros. */
struct meter {
  struct stream_meter {
    uint32_t passed;
    int64_t
        age; /* its GPU time in that batch, or how long it has been at an open fence behind it */
    bool in_batch, known;
    uint64_t launched, charged, caught_up; /* in expected time */
  } streams[GW_STREAMS];
  int processes;      /* that were in a batch, which the driver slices as it does tenants */
  bool gate_was_open; /* since the last look. The caller sets it. */
  uint8_t moves_while_shut[GW_STREAMS];
};

struct reading {
  bool running;    /* the card is in a batch that is wholly queued, so it is busy */
  bool waiting;    /* a stream stands at a fence */
  bool blocked;    /* one has not gone through an open fence, so it waits for something else */
  bool late;       /* a batch has taken much longer than it can */
  bool launching;  /* the host has queued more */
  bool is_long;    /* a running batch is longer than the driver's time slice */
  bool host_waits; /* for a queue to drain */
  bool trespasses; /* a stream shows fences passed that were shut */
  int64_t running_for;
  int64_t queued;  /* how many batches the longest queue has behind its fence */
  int64_t backlog; /* the estimated work launched since the card last kept up with the host */
  /* The estimated work of streams with which the card is keeping up. Their batches have gaps. */
  int64_t sparse;
};

/* `scale` turns the shim's expected costs into GPU time. `way_was_clear` says that for all of
 * `elapsed` the gate was open and no neighbour was running. `runners` shared the card meanwhile. */
struct reading meter_read(struct meter *meter, const struct gw_gate *gate, int64_t elapsed,
                          double scale, bool way_was_clear, int runners);

typedef bool (*is_dead_function)(const void *tenant, int slot);

/* Frees the streams of processes that have ended, whose batches will never be done. True if one of
 * them stood at a fence. */
bool meter_drop_dead(struct gw_gate *gate, is_dead_function is_dead, const void *tenant);

#endif
