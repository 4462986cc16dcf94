/* The gate, as a launch meets it. The launch is queued at once, and it is the card that waits. */
#ifndef GPUWARDEN_GATE_H
#define GPUWARDEN_GATE_H

#include "costs.h"

struct launch {
  CUstream stream;
  CUfunction kernel; /* or NULL */
  CUgraphExec graph; /* or NULL */
  uint64_t key;
  enum {
    OCCUPIES_CARD,
    DELAYS_STREAM, /* such as a transfer, or a wait for an event */
    DELAYS_CALLER, /* the same, and the call does not return until the stream has got there */
  } kind;

  /* Set by gate_enter. With a context, call gate_leave after the launch. */
  CUcontext context;
  struct timing *timing;
  bool ends_batch;
};

static inline struct launch describe_launch(CUstream stream, CUstream default_stream,
                                            CUfunction kernel, CUgraphExec graph, uint64_t blocks) {
  return (struct launch){.stream = stream ? stream : default_stream,
                         .kernel = kernel,
                         .graph = graph,
                         .key = costs_key(kernel ? (void *)kernel : graph, blocks)};
}

static inline struct launch describe_delay(CUstream stream) {
  return (struct launch){.stream = stream, .kind = DELAYS_STREAM};
}

/* If anything goes wrong the launch goes ahead, and the agent sees the excess through NVML. */
void gate_enter(struct launch *launch);
void gate_leave(const struct launch *launch);

/* Call this before a stream is destroyed, whether or not the gate is on. */
void gate_forget_stream(CUstream stream, bool is_on);

#endif
