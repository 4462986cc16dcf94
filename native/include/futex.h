/* Sleeping on a word that several processes share. */
#ifndef GPUWARDEN_FUTEX_H
#define GPUWARDEN_FUTEX_H

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "timing.h"

static inline void futex_wait(_Atomic uint32_t *word, uint32_t seen, int64_t at_most) {
  struct timespec span = to_timespec(at_most);
  syscall(SYS_futex, word, FUTEX_WAIT, seen, &span, NULL, 0);
}

static inline void futex_wake(_Atomic uint32_t *word) {
  syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

#endif
