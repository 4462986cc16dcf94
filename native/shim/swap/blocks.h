/* Memory that can leave the card while its addresses stay. A block is one of the driver's physical
 * allocations, with all that is needed to make and map it again. */
#ifndef GPUWARDEN_BLOCKS_H
#define GPUWARDEN_BLOCKS_H

#include "driver.h"
#include "host_pages.h"

struct mapping {
  struct block *block;
  struct mapping *next; /* of the same block */
  CUdeviceptr address;
  size_t size, offset;
  uint32_t readers, writers; /* a bit for each device */
  uint64_t id;
};

struct block {
  struct block *next, **link;
  struct card *card;
  CUmemAllocationProp properties;
  int64_t size;
  uint64_t id;
  CUmemGenericAllocationHandle handle; /* zero while it is off the card */
  struct mapping *mappings;
  struct region *region; /* NULL if the program made it itself */
  int references;        /* the program's, to a block of its own */
  bool is_shared;        /* so it stays on the card */
  bool is_swapped;       /* its contents are on the host alone */

  struct host_pages host;

  /* During a move */
  bool is_moving;
  CUdeviceptr window;
  CUevent copied;
};

/* Above any address, so that no id is taken for one of the driver's handles. */
#define FIRST_ID (UINT64_C(0x4757) << 48)
static inline bool blocks_is_id(uint64_t handle) { return handle >> 48 == FIRST_ID >> 48; }

extern struct block *blocks;
#define FOR_EACH_BLOCK(block) for (struct block *block = blocks; block; block = block->next)

/* Everything else here needs it, and so do regions. It is held all through a move. */
void blocks_lock(void);
void blocks_unlock(void);

/* Takes over the driver's handle, or releases it and gives NULL. */
struct block *blocks_add(struct card *card, CUmemGenericAllocationHandle handle, size_t size,
                         const CUmemAllocationProp *properties);
void blocks_destroy(struct block *block); /* with its mappings */
void blocks_share(struct block *block);

CUresult blocks_map(struct block *block, CUdeviceptr address, size_t size, size_t offset);
CUresult blocks_grant(const struct mapping *mapping);
void blocks_forget_mapping(struct mapping *mapping);
struct mapping *blocks_mapping_at(CUdeviceptr address);
struct mapping *blocks_first_mapping(CUdeviceptr address, size_t size);
struct mapping *blocks_next_mapping(const struct mapping *last, CUdeviceptr end);

#define FOR_EACH_MAPPING(mapping, address, size)                               \
  for (struct mapping *mapping = blocks_first_mapping(address, size); mapping; \
       mapping = blocks_next_mapping(mapping, (address) + (size)))

/* An address at which the whole block can be copied, until blocks_close_window. */
CUresult blocks_open_window(struct block *block, CUdeviceptr *out);
void blocks_close_window(struct block *block);

/* These take it off the card, and put it back empty. A failure changes nothing. */
CUresult blocks_remove(struct block *block);
CUresult blocks_restore(struct block *block);
void blocks_set_swapped(struct block *block, bool is_swapped);

void blocks_forget_all(void);

#endif
