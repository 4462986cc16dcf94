/* The clock that the shim, the scheduler and the pacer share. */
#ifndef GPUWARDEN_TIMING_H
#define GPUWARDEN_TIMING_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

/* How often the pacer, the scheduler and its stand-in show that they are at work. */
#define HEARTBEAT (200 * MILLISECOND)

static inline int64_t min_ns(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_ns(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clamp_ns(int64_t x, int64_t low, int64_t high) {
  return min_ns(max_ns(x, low), high);
}

static inline int64_t now_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * SECOND + t.tv_nsec;
}

static inline struct timespec to_timespec(int64_t ns) {
  return (struct timespec){.tv_sec = ns / SECOND, .tv_nsec = ns % SECOND};
}

static inline void sleep_ns(int64_t ns) {
  struct timespec span = to_timespec(ns);
  nanosleep(&span, NULL);
}

#endif
