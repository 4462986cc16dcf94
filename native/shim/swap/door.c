#include "door.h"

#include "accounts/charges.h"

_Atomic uint64_t door_word;
atomic_bool door_in_use;
pthread_mutex_t door_key = PTHREAD_MUTEX_INITIALIZER;

void door_open(void) {
  door_word &= ~DOOR_SHUT;
  charges_lock();
  charges_swapping.stopped = charges_swapping.waking = false;
  charges_unlock_all();
}

void door_forget(void) {
  door_word = 0;
  door_in_use = false;
  pthread_mutex_init(&door_key, NULL);
}
