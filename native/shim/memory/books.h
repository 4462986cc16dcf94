/* This process's own memory on each card. It is copied to the process's seat in the tenant's ledger
 * at every change, and again to a new agent's. One lock guards it and every table beside it. */
#ifndef GPUWARDEN_BOOKS_H
#define GPUWARDEN_BOOKS_H

#include "lock.h"
#include "pages.h"

#define MEBIBYTE (INT64_C(1) << 20)
/* More than any card holds, and little enough that a sum over all seats cannot overflow. */
#define MOST_BYTES (INT64_C(1) << 48)

/* The figures are those of gw_seat. */
struct card {
  atomic_bool known;
  lock_t making_primary;
  CUdevice device;
  CUuuid uuid;
  const struct pages *pages; /* that it was last posted to, at `slot` */
  int slot;
  uint64_t raised, lowered, guess_until, doubt_until;
  int64_t pending, settled, shrinkable, managed, guess;
  int64_t let_go;          /* part of `guess` */
  int64_t pooled, graphed; /* parts of `settled` */
};

/* Memory set aside for a call that is under way. With no card, nothing is. */
struct claim {
  struct card *card;
  int64_t bytes;
  bool managed;
};

static inline int64_t bounded(uint64_t bytes) {
  return bytes < (uint64_t)MOST_BYTES ? (int64_t)bytes : MOST_BYTES;
}

static inline int64_t product(uint64_t a, uint64_t b) {
  uint64_t bytes;
  return __builtin_mul_overflow(a, b, &bytes) ? MOST_BYTES : bounded(bytes);
}

static inline int64_t round_up(int64_t bytes, int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/* These take the lock themselves. They give NULL wherever the driver would give an error. */
struct card *books_card(CUdevice device);
struct card *books_current_card(void);
struct card *books_stream_card(CUstream stream);
struct card *books_card_by_uuid(const CUuuid *uuid);
void books_doubt_all(void);
void books_forget_all(void);

extern atomic_int books_cards_in_use;
extern lock_t books_guard;
static inline void books_lock(void) { lock_take(&books_guard); }

/* The rest need the lock. */
void books_post(struct card *card);

static inline void books_unlock(struct card *changed) {
  if (changed) books_post(changed);
  lock_drop(&books_guard);
}

void books_reserve(const struct claim *claim);
void books_release(const struct claim *claim);
void books_adjust(struct card *card, int64_t bytes, bool managed);

/* Turns settled memory back into a claim, before a call that frees it. */
struct claim books_reopen(struct card *card, int64_t bytes, bool managed);

/* Notes that the overhead may have changed. `guess` is charged until NVML has been read. */
void books_doubt(struct card *card, int64_t guess);

/* Ends a claim on memory that is about to go, at a moment that only NVML will show. */
void books_let_go(const struct claim *claim);

/* For when no reading is coming, and such memory would otherwise count for ever. */
void books_assume_gone(struct card *card);

/* Brackets a call in which the driver may give back pool or graph memory. */
void books_begin_shrinking(void);
void books_end_shrinking(void);

#endif
