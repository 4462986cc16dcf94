/* Puts a stream's launches into batches, with a fence before each and a mark after it. contract.h
 * says what the card does there. All of this needs the context's lock. */
#ifndef GPUWARDEN_FENCES_H
#define GPUWARDEN_FENCES_H

#include "context.h"

static inline struct stream_state *fences_find(struct context_state *state, CUstream handle) {
  struct stream_state *streams = state->streams;
  for (struct stream_state *stream = streams; stream < streams + state->stream_count; stream++) {
    if (stream->handle != handle) continue;
    if (handle != CU_STREAM_PER_THREAD || pthread_equal(stream->thread, pthread_self())) {
      return stream;
    }
  }
  return NULL;
}

/* The card has reached the newest batch. */
static inline bool fences_keep_up(const struct stream_state *stream) {
  return stream->shown->passed == stream->shown->begun;
}

/* Counts a launch into the open batch. */
void fences_add(struct context_state *state, struct stream_state *stream, int64_t expected);

/* How many batches have yet to pass their fences, and how much of the driver's queue is taken. */
uint32_t fences_ahead(const struct stream_state *stream);
uint32_t fences_up_to(const struct stream_state *stream, uint32_t ticket);
int fences_queued(const struct stream_state *stream);

/* The rest needs a visit, and a stream that is not being captured. */

/* Like fences_find, but makes a state if need be. NULL if there is no room, or no gate. */
struct stream_state *fences_open(struct context_state *state, CUstream handle);

/* Before anything is queued on the stream. It ends the open batches whose marks would come to wait
 * behind that, since a batch is charged until its mark. */
void fences_change_sides(struct context_state *state, CUstream handle);

/* `least` is the shortest time that the batch's first launch has taken. */
bool fences_begin_batch(struct context_state *state, struct stream_state *stream, int64_t least);
void fences_end_batch(struct context_state *state, struct stream_state *stream);

#endif
