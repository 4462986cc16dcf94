/* What the program sees as one ordinary allocation: a range of addresses, filled with blocks.
 * Everything here needs the blocks' lock, except where it says. */
#ifndef GPUWARDEN_REGIONS_H
#define GPUWARDEN_REGIONS_H

#include "blocks.h"

/* Smaller allocations share the driver's pages, and stay on the card. */
#define SMALLEST_REGION (2 * MEBIBYTE)

struct region {
  struct card *card;
  CUdeviceptr address;
  size_t size, asked;
  CUcontext context; /* with which it ends; NULL for a pool's */
  bool is_freed;     /* but work may still be using it */
  uint32_t copiers;  /* a bit for each device that has copied it without access */
  struct region *next_freed;

  /* If it is a pool's */
  struct pool_cache *cache;
  CUmemoryPool pool;
  unsigned long long freed_on; /* the stream's id */
  CUevent freed;
  CUcontext freed_in;
  struct card *freed_on_card;

  /* If it is shared by IPC */
  uint8_t secret[16];
  bool is_exported;
  int opened; /* how often, if it is another process's */
};

bool regions_are_possible(const struct card *card);

/* Of that many bytes, rounded up. It has no blocks yet. */
CUresult regions_reserve(struct card *card, size_t size, struct region **out);
/* Takes over the handle, whatever the result. */
CUresult regions_fill(struct region *region, size_t offset, size_t size,
                      CUmemGenericAllocationHandle handle, const CUmemAllocationProp *properties);
CUresult regions_create(struct card *card, size_t size, struct region **out);
void regions_destroy(struct region *region);
void regions_share(const struct region *region);

struct region *regions_at(CUdeviceptr address); /* anywhere in it */

/* A bit for each device that can reach the card's regions. */
static inline uint32_t regions_users(const struct card *card) {
  return card->peers | UINT32_C(1) << card->device;
}

/* Lets a device reach all of the card's regions, now and later. */
CUresult regions_open_to(struct card *card, CUdevice peer);

/* It stays on the card until regions_collect finds that no work can be using it. */
void regions_discard(struct region *region);
/* It waits as `drain` does, and lets go of the lock meanwhile. A caller that has held the lock
 * since its discard waits for that region itself, and does not leave it to another thread. */
CUresult regions_collect(bool (*is_patient)(int64_t since));
extern atomic_int regions_discarded;

void regions_forget_all(void);

#endif
