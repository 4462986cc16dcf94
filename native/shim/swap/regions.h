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

/* Lets a device reach all of the card's regions, now and later. */
CUresult regions_open_to(struct card *card, CUdevice peer);

/* It stays on the card until regions_collect finds that no work can be using it. */
void regions_discard(struct region *region);
/* Without the lock. It waits as `drain` does. */
CUresult regions_collect(bool (*is_patient)(int64_t since));
extern atomic_int regions_discarded;

void regions_forget_all(void);

#endif
