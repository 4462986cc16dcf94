/* Every call that could touch swappable memory goes through the door, which is shut while any is
 * swapped out. */
#ifndef GPUWARDEN_DOOR_H
#define GPUWARDEN_DOOR_H

#include <pthread.h>

#include "driver.h"

/* The word counts who is inside, and above that how many have ever come. */
#define DOOR_SHUT (UINT64_C(1) << 31)
#define DOOR_ARRIVAL (2 * DOOR_SHUT)

extern _Atomic uint64_t door_word;
extern atomic_bool door_in_use; /* set before any memory is swappable */
/* Held to shut or open the door, and all through a move in either direction. */
extern pthread_mutex_t door_key;

static inline void door_leave(void) { door_word--; }

static inline bool door_try_enter(void) {
  bool is_open = !(atomic_fetch_add(&door_word, DOOR_ARRIVAL + 1) & DOOR_SHUT);
  if (!is_open) door_leave();
  return is_open;
}

static inline bool door_is_shut(void) { return door_word & DOOR_SHUT; }
static inline bool door_has_callers(void) { return door_word % DOOR_SHUT; }
static inline void door_shut(void) { door_word |= DOOR_SHUT; }

/* Also tells the agent. */
void door_open(void);

void door_forget(void);

#endif
