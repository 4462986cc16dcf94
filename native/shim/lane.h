/* One stream's queue as the gate sees it: batches of launches, each closed by a timed event.
 *
 * Events are recorded only by a thread that is launching on the stream, the one moment at which the
 * stream is known to exist and not to be capturing. So the last launches before a program goes
 * quiet have no event after them, and are charged at their expected cost. */
#ifndef GPUWARDEN_LANE_H
#define GPUWARDEN_LANE_H

#include <pthread.h>

#include "account.h"
#include "board.h"
#include "streams.h"

enum { LANE_BATCHES = 32 };

/* A stream that has had nothing to do for this long is taken to have gone quiet. */
#define QUIET_AFTER (100 * MICROSECOND)

/* Below this, the gaps around a kernel are comparable to the kernel, and timing overstates it. */
#define SPARSE_KERNEL (20 * MICROSECOND)

/* Launches that one thread may add to an open batch with the time guessed from its pace. */
struct streak {
  pthread_t thread;
  int64_t now, pace;
  int left;
};

struct batch {
  int launches; /* zero for an event that only marks where work begins */
  uint64_t key; /* of the last launch */
  bool first_sight;
  int64_t expected, expected_idle, opened_at;
  CUevent event;
  int64_t closed_at;
  struct streak streak;
};

struct lane {
  CUstream stream;
  pthread_t thread; /* the owner of a per-thread stream */
  struct batch open, queued[LANE_BATCHES];
  int head, count;
  int64_t last_gpu_time; /* of the last completed event */
  bool timed;            /* whether last_gpu_time is where the head batch began */
  bool overdue;          /* the head batch has outlasted our patience once */
  int64_t expected_end;  /* of everything launched so far */
  int64_t admit_until;   /* until then, launches join the open batch unchecked */
  int64_t batch_size, tiny_batch_size, used_at;
  struct notice notice;
  struct watch watch;
  struct placed placed;
};

/* Timing overstates a kernel this short several times over, and an event costs as much as a few of
 * them. So their batches are allowed to look longer. */
#define TINY_KERNEL (10 * MICROSECOND)

static inline bool lane_batch_is_full(const struct lane *lane) {
  bool tiny = lane->open.expected < lane->open.launches * TINY_KERNEL;
  return lane->open.expected >= (tiny ? lane->tiny_batch_size : lane->batch_size);
}

struct context;

struct lane *lane_find(struct context *context, CUstream stream);

/* Like lane_find, but makes the lane if need be, in place of the one longest unused. */
struct lane *lane_claim(struct context *context, const struct account *account, CUstream stream,
                        int64_t now);

void lane_add(struct lane *lane, uint64_t key, int64_t expected, bool first_sight, int64_t now);
void lane_close_batch(struct context *context, struct lane *lane);

/* Charges for the batches that have completed. */
void lane_settle(struct context *context, struct lane *lane, const struct account *account);

struct backlog lane_backlog(const struct lane *lane, int64_t now);

/* The expected cost of the closed batches, and in `working` how many of them hold launches. */
int64_t lane_queued(const struct lane *lane, int *working);

#endif
