#include "blocks.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct block *blocks;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static uint64_t next_id = FIRST_ID;
static struct mapping **by_address;
static size_t count, capacity;

void blocks_lock(void) { pthread_mutex_lock(&guard); }
void blocks_unlock(void) { pthread_mutex_unlock(&guard); }

/* Needs charges_lock. */
static void tally(const struct block *block, int sign) {
  if (block->is_swapped) {
    block->card->swapped += sign * block->size;
  } else if (!block->is_shared) {
    block->card->movable += sign * block->size;
  }
}

static void set_flag(struct block *block, bool *flag, bool value) {
  charges_lock();
  tally(block, -1);
  *flag = value;
  tally(block, 1);
  charges_unlock(block->card);
}

void blocks_share(struct block *block) { set_flag(block, &block->is_shared, true); }

void blocks_set_swapped(struct block *block, bool is_swapped) {
  struct card *card = block->card;
  charges_lock();
  tally(block, -1);
  block->is_swapped = is_swapped;
  tally(block, 1);
  *(is_swapped ? &card->leaving : &card->returning) -= block->size;
  if (!is_swapped) charges_release(&(struct pending_allocation){card, block->size, false});
  charges_unlock(card);
}

struct block *blocks_add(struct card *card, CUmemGenericAllocationHandle handle, size_t size,
                         const CUmemAllocationProp *properties) {
  struct block *block = malloc(sizeof *block);
  if (!block) {
    driver.cuMemRelease(handle);
    return NULL;
  }
  *block = (struct block){.next = blocks,
                          .link = &blocks,
                          .card = card,
                          .properties = *properties,
                          .size = (int64_t)size,
                          .id = next_id++,
                          .handle = handle};
  if (blocks) blocks->link = &block->next;
  blocks = block;
  charges_lock();
  tally(block, 1);
  charges_unlock(NULL); /* It is posted with its charge. */
  return block;
}

void blocks_destroy(struct block *block) {
  for (struct mapping *mapping; (mapping = block->mappings);) {
    if (block->handle) driver.cuMemUnmap(mapping->address, mapping->size);
    blocks_forget_mapping(mapping);
  }
  if (block->handle) driver.cuMemRelease(block->handle);
  host_pages_drop(&block->host, block->card);
  charges_lock();
  tally(block, -1);
  charges_unlock(block->card);
  if ((*block->link = block->next)) block->next->link = block->link;
  free(block);
}

/* Of the first mapping that ends after the address. */
static size_t index_at(CUdeviceptr address) {
  size_t low = 0, high = count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (by_address[middle]->address + by_address[middle]->size > address) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

struct mapping *blocks_first_mapping(CUdeviceptr address, size_t size) {
  size_t at = index_at(address);
  return size && at < count && by_address[at]->address < address + size ? by_address[at] : NULL;
}

struct mapping *blocks_mapping_at(CUdeviceptr address) { return blocks_first_mapping(address, 1); }

struct mapping *blocks_next_mapping(const struct mapping *last, CUdeviceptr end) {
  CUdeviceptr from = last->address + last->size;
  return from < end ? blocks_first_mapping(from, end - from) : NULL;
}

static bool has_place(void) {
  if (count < capacity) return true;
  struct mapping **larger = realloc(by_address, (2 * capacity + 64) * sizeof *larger);
  if (!larger) return false;
  by_address = larger;
  capacity = 2 * capacity + 64;
  return true;
}

CUresult blocks_map(struct block *block, CUdeviceptr address, size_t size, size_t offset) {
  struct mapping *mapping = has_place() ? malloc(sizeof *mapping) : NULL;
  CUresult result =
      mapping ? driver.cuMemMap(address, size, offset, block->handle, 0) : CUDA_ERROR_OUT_OF_MEMORY;
  if (result) {
    free(mapping);
    return result;
  }
  *mapping = (struct mapping){block, block->mappings, address, size, offset, .id = next_id++};
  size_t at = index_at(address);
  memmove(by_address + at + 1, by_address + at, (count++ - at) * sizeof *by_address);
  by_address[at] = block->mappings = mapping;
  return CUDA_SUCCESS;
}

void blocks_forget_mapping(struct mapping *mapping) {
  size_t at = index_at(mapping->address);
  memmove(by_address + at, by_address + at + 1, (--count - at) * sizeof *by_address);
  struct mapping **link = &mapping->block->mappings;
  while (*link != mapping) link = &(*link)->next;
  *link = mapping->next;
  free(mapping);
}

CUresult blocks_grant(const struct mapping *mapping) {
  CUmemAccessDesc access[GW_MAX_GPUS];
  size_t devices = 0;
  for (int device = 0; device < GW_MAX_GPUS; device++) {
    int flags = mapping->writers >> device & 1   ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                : mapping->readers >> device & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                 : 0;
    if (flags) access[devices++] = (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
  }
  return devices ? driver.cuMemSetAccess(mapping->address, mapping->size, access, devices)
                 : CUDA_SUCCESS;
}

static CUresult map_again(const struct mapping *mapping) {
  CUresult result =
      driver.cuMemMap(mapping->address, mapping->size, mapping->offset, mapping->block->handle, 0);
  if (!result && (result = blocks_grant(mapping))) {
    driver.cuMemUnmap(mapping->address, mapping->size);
  }
  return result;
}

static CUresult unmap(const struct mapping *mapping) {
  return driver.cuMemUnmap(mapping->address, mapping->size);
}

typedef CUresult (*mapping_step)(const struct mapping *);

static CUresult all_or_none(const struct block *block, mapping_step step, mapping_step undo) {
  for (const struct mapping *mapping = block->mappings; mapping; mapping = mapping->next) {
    CUresult result = step(mapping);
    if (!result) continue;
    for (const struct mapping *done = block->mappings; done != mapping; done = done->next) {
      undo(done);
    }
    return result;
  }
  return CUDA_SUCCESS;
}

static void release(struct block *block) {
  driver.cuMemRelease(block->handle);
  block->handle = 0;
}

CUresult blocks_remove(struct block *block) {
  CUresult result = all_or_none(block, unmap, map_again);
  if (!result) release(block);
  return result;
}

CUresult blocks_restore(struct block *block) {
  if (block->handle) return CUDA_SUCCESS; /* An earlier wake-up could not be undone. */
  CUmemGenericAllocationHandle handle;
  CUresult result = driver.cuMemCreate(&handle, (size_t)block->size, &block->properties, 0);
  if (result) return result;
  block->handle = handle;
  if ((result = all_or_none(block, map_again, unmap))) release(block);
  return result;
}

CUresult blocks_open_window(struct block *block, CUdeviceptr *out) {
  size_t size = (size_t)block->size;
  uint32_t own = UINT32_C(1) << block->card->device;
  for (const struct mapping *mapping = block->mappings; mapping; mapping = mapping->next) {
    *out = mapping->address;
    if (mapping->size == size && mapping->writers & own) return CUDA_SUCCESS;
  }
  CUresult result = driver.cuMemAddressReserve(out, size, 0, 0, 0);
  if (result) return result;
  result = map_again(&(struct mapping){block, .address = *out, .size = size, .writers = own});
  if (result) {
    driver.cuMemAddressFree(*out, size);
  } else {
    block->window = *out;
  }
  return result;
}

void blocks_close_window(struct block *block) {
  if (!block->window) return;
  driver.cuMemUnmap(block->window, (size_t)block->size);
  driver.cuMemAddressFree(block->window, (size_t)block->size);
  block->window = 0;
}

void blocks_forget_all(void) {
  pthread_mutex_init(&guard, NULL);
  blocks = NULL;
  by_address = NULL;
  count = capacity = 0;
}
