/* What the scheduler tells the pacer. Both come from one package, so this needs no version. */
#ifndef GPUWARDEN_TURNS_H
#define GPUWARDEN_TURNS_H

#include <stdint.h>

/* Both have the socket between them as their standard output. */
enum { TURNS_SOCKET = 1 };

/* The processes that are paused for that row of the table may run for so much longer. */
struct turn {
  uint64_t serial; /* zero in a heartbeat */
  int64_t length_ns;
};

#endif
