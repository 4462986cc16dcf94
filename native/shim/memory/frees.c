/* The streams that have had memory freed on them. The driver gives that back only at a wait, so the
 * shim waits for them before it refuses anything. Waiting for the whole context instead would break
 * any capture that is under way. */
#include "memory.h"

enum { STREAMS = 16 };
/* Bounded, since a stream may be waiting for something that this thread has yet to launch. */
#define PATIENCE (3 * SECOND)

static _Atomic(CUstream) streams[STREAMS];
static atomic_uint arrivals;
static lock_t in_use; /* keeps a stream from being destroyed while it is asked about */

void frees_note(CUstream stream) {
  for (int i = 0; i < STREAMS; i++) {
    if (streams[i] == stream) return;
  }
  streams[arrivals++ % STREAMS] = stream;
}

/* False while it is busy. Only the wait itself, even one that returns at once, releases memory. */
static bool wait_if_idle(CUstream stream) {
  if (!stream || driver_is_capturing(stream)) return true;
  CUresult state = DRIVER_TRY(cuStreamQuery, stream);
  if (state == CUDA_SUCCESS) POOLS_MAY_SHRINK(driver.cuStreamSynchronize(stream));
  return state != CUDA_ERROR_NOT_READY;
}

bool frees_await(void) {
  bool any = false;
  int64_t deadline = now_ns() + PATIENCE;
  int mode = driver_relax();
  for (int i = 0; i < STREAMS; i++) {
    any |= streams[i] != NULL;
    while (streams[i]) {
      lock_take(&in_use);
      if (wait_if_idle(streams[i]) || now_ns() > deadline) streams[i] = NULL;
      lock_drop(&in_use);
      if (streams[i]) sleep_ns(200 * MICROSECOND);
    }
  }
  driver_restore(mode);
  return any;
}

CUstream frees_forget(CUstream stream) {
  for (int i = 0; i < STREAMS; i++) {
    if (!streams[i] || (stream && streams[i] != stream)) continue;
    lock_take(&in_use);
    streams[i] = NULL;
    lock_drop(&in_use);
  }
  return stream;
}

void frees_forget_all(void) {
  lock_drop(&in_use);
  frees_forget(NULL);
}
