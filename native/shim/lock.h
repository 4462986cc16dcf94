/* A lock for short stretches within one process. It costs a third of what a mutex does, which shows
 * beside a stream-ordered allocation, and the child of a fork can simply drop it. */
#ifndef GPUWARDEN_LOCK_H
#define GPUWARDEN_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "timing.h"

typedef atomic_bool lock_t;

static inline void lock_take(lock_t *lock) {
  enum { SPINS = 200 };
  for (int spins = 0; atomic_exchange_explicit(lock, true, memory_order_acquire);) {
    if (spins < SPINS) {
      spins++;
      __builtin_ia32_pause();
    } else {
      sleep_ns(20 * MICROSECOND); /* The holder may need this very core. */
    }
  }
}

static inline void lock_drop(lock_t *lock) {
  atomic_store_explicit(lock, false, memory_order_release);
}

#endif
