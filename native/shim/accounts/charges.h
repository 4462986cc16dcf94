/* What this process is charged for on each card. The figures are posted to its slot in the tenant's
 * counters at every change, and again to a new agent's. One lock guards them and every table. */
#ifndef GPUWARDEN_CHARGES_H
#define GPUWARDEN_CHARGES_H

#include "lock.h"
#include "pages.h"

enum { PITCH_ALIGNMENT = 512 };
#define MEBIBYTE (INT64_C(1) << 20)
/* More than any card holds, and little enough that a sum over all slots cannot overflow. */
#define MOST_BYTES (INT64_C(1) << 48)

/* The figures are those of gw_process_slot. */
struct card {
  atomic_bool known;
  lock_t making_primary;
  CUdevice device;
  CUuuid uuid;
  const struct pages *pages; /* that it was last posted to, at index `gpu` */
  int gpu;
  uint64_t raised, lowered, guess_until, doubt_until, contexts;
  bool has_primary; /* one of `contexts` */
  int64_t pending, settled, shrinkable, managed, guess;
  int64_t let_go;          /* part of `guess` */
  int64_t pooled, graphed; /* parts of `settled` */
  int64_t wanted;
  /* As in gw_swap_slot, except that here `settled` takes in `swapped`. */
  _Atomic int64_t swapped, host;
  int64_t movable, leaving, returning;
  uint32_t peers; /* a bit for each device that has been given access to its memory */
  uint64_t last_reading;
  int64_t last_reading_at;
};

/* The part of gw_swap_slot that is of the whole process. */
struct swapping {
  uint64_t uses, wakes, wake_ns;
  uint32_t obstacle;
  bool in_use, stopped, waking;
};

extern struct card charges_cards[GW_MAX_GPUS]; /* by CUDA's own numbering */
extern atomic_int charges_card_count;
extern struct swapping charges_swapping;

#define FOR_EACH_CARD(card)                                                                  \
  for (struct card *card = charges_cards; card < charges_cards + charges_card_count; card++) \
    if (card->known)

/* Memory set aside for a call that is under way. With no card, nothing is. */
struct pending_allocation {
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

/* Negative for a place on the host. A locality domain has its device in the first byte of `id`. */
static inline CUdevice device_at(CUmemLocation location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN) return location.id & 0xff;
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : -1;
}

/* These take the lock themselves. They give NULL wherever the driver would give an error. */
struct card *charges_card(CUdevice device);
struct card *charges_current_card(void);
struct card *charges_stream_card(CUstream stream);
struct card *charges_card_by_uuid(const CUuuid *uuid);
void charges_doubt_all(void);
void charges_forget_all(void);

extern atomic_int charges_cards_in_use;
extern lock_t charges_guard;
static inline void charges_lock(void) { lock_take(&charges_guard); }

/* The rest need the lock. */
void charges_post(struct card *card);

static inline void charges_unlock(struct card *changed) {
  if (changed) charges_post(changed);
  lock_drop(&charges_guard);
}

static inline bool charges_is_present(const struct card *card) {
  return card->contexts || card->settled > 0;
}

void charges_unlock_all(void); /* after posting every card */

void charges_reserve(const struct pending_allocation *pending);
void charges_release(const struct pending_allocation *pending);
void charges_adjust(struct card *card, int64_t bytes, bool managed);

/* Turns settled memory back into a pending allocation, before a call that frees it. */
struct pending_allocation charges_reopen(struct card *card, int64_t bytes, bool managed);

/* Notes that the overhead may have changed. `guess` is charged until NVML has been read. */
void charges_doubt(struct card *card, int64_t guess);

/* Ends a pending allocation whose memory is about to go, at a moment that only NVML will show. */
void charges_let_go(const struct pending_allocation *pending);

/* For when no reading is coming, and such memory would otherwise count for ever. */
void charges_assume_gone(struct card *card);

/* Brackets a call in which the driver may give back pool or graph memory. */
void charges_begin_shrinking(void);
void charges_end_shrinking(void);

#endif
