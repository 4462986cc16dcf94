/* Virtual memory management. Its backing lasts until its last handle and its last mapping are gone.
 */
#include <stdlib.h>

#include "accounts/slice.h"
#include "memory.h"
#include "swap/swap.h"

struct backing {
  struct card *card;
  int64_t bytes;
  int references;
};

/* Both have the backing as `owner`. A handle's `size` counts how often it must be released. */
static struct table handles, mappings;

static void add_handle(CUmemGenericAllocationHandle handle, struct backing *backing) {
  struct entry *entry = table_find(&handles, handle);
  if (entry && entry->owner == backing) {
    entry->size++;
  } else if (!table_put(&handles, (struct entry){.key = handle, .size = 1, .owner = backing})) {
    return;
  }
  backing->references++;
}

/* The caller's reference passes to the call under way. The last makes the memory pending again. */
static struct pending_allocation begin_drop(struct backing *backing) {
  struct pending_allocation pending = {0};
  if (backing->references == 1) {
    pending = charges_reopen(backing->card, backing->bytes, false);
    charges_post(backing->card);
  }
  return pending;
}

static void end_drop(struct backing *backing, const struct pending_allocation *pending) {
  struct card *card = backing->card;
  if (pending->card) {
    charges_adjust(card, pending->bytes, false);
    charges_release(pending);
  }
  if (!--backing->references) {
    charges_adjust(card, -backing->bytes, false);
    free(backing);
  }
  charges_post(card);
}

CUresult vmm_create(CUmemGenericAllocationHandle *out, size_t size,
                    const CUmemAllocationProp *properties, unsigned long long flags) {
  CUdevice device = size && properties ? device_at(properties->location) : -1;
  struct pending_allocation pending = {charges_card(device), bounded(size), false};
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result =
      slice_answered(pending.card, swap_create(pending.card, out, size, properties, flags));
  if (!pending.card) return result;
  struct backing *backing = result == CUDA_SUCCESS ? malloc(sizeof *backing) : NULL;
  charges_lock();
  if (backing) {
    *backing = (struct backing){pending.card, pending.bytes, 1};
    charges_adjust(pending.card, pending.bytes, false);
    add_handle(*out, backing);
  }
  charges_release(&pending);
  if (backing) end_drop(backing, &(struct pending_allocation){0});
  charges_unlock(pending.card);
  return result;
}

CUresult vmm_release(CUmemGenericAllocationHandle handle) {
  struct entry unused;
  struct pending_allocation pending = {0};
  charges_lock();
  struct entry *entry = table_find(&handles, handle);
  struct backing *backing = entry ? entry->owner : NULL;
  if (backing) {
    if (!--entry->size) table_take(&handles, handle, &unused);
    pending = begin_drop(backing);
  }
  charges_unlock(NULL);
  CUresult result = swap_release(handle);
  if (!backing) return result;
  charges_lock();
  if (result != CUDA_SUCCESS) add_handle(handle, backing);
  end_drop(backing, &pending);
  charges_unlock(NULL);
  return result;
}

static void add_mapping(struct entry mapping) {
  struct entry stale;
  if (table_take(&mappings, mapping.key, &stale) && stale.owner) {
    end_drop(stale.owner, &(struct pending_allocation){0});
  }
  struct backing *backing = mapping.owner;
  if (table_put(&mappings, mapping) && backing) backing->references++;
}

/* Host and imported memory is noted too, with no backing, so that an unmap can step over it. */
CUresult vmm_mapped(CUresult result, CUdeviceptr address, size_t size,
                    CUmemGenericAllocationHandle handle) {
  if (result != CUDA_SUCCESS || !size) return result;
  charges_lock();
  struct entry *entry = table_find(&handles, handle);
  add_mapping(
      (struct entry){.key = address, .size = bounded(size), .owner = entry ? entry->owner : NULL});
  charges_unlock(NULL);
  return result;
}

struct unmapping {
  struct entry mapping;
  struct pending_allocation pending;
};

static size_t count_mappings(CUdeviceptr address, size_t size) {
  size_t count = 0, covered = 0;
  for (struct entry *entry; covered < size && (entry = table_find(&mappings, address + covered));) {
    covered += (size_t)entry->size;
    count++;
  }
  return count;
}

CUresult vmm_unmap(CUdeviceptr address, size_t size) {
  charges_lock();
  size_t count = count_mappings(address, size);
  struct unmapping *parts = count ? calloc(count, sizeof *parts) : NULL;
  if (!parts) count = 0;
  CUdeviceptr at = address;
  for (size_t i = 0; i < count; at += (size_t)parts[i++].mapping.size) {
    table_take(&mappings, at, &parts[i].mapping);
    if (parts[i].mapping.owner) parts[i].pending = begin_drop(parts[i].mapping.owner);
  }
  charges_unlock(NULL);
  CUresult result = swap_unmap(address, size);
  charges_lock();
  for (size_t i = 0; i < count; i++) {
    if (result != CUDA_SUCCESS) add_mapping(parts[i].mapping);
    if (parts[i].mapping.owner) end_drop(parts[i].mapping.owner, &parts[i].pending);
  }
  charges_unlock(NULL);
  free(parts);
  return result;
}

static struct backing *backing_at(uint64_t address) {
  const struct entry *exact = table_find(&mappings, address);
  if (exact) return exact->owner;
  for (size_t i = 0; i < mappings.capacity; i++) {
    const struct entry *mapping = &mappings.entries[i];
    if (mapping->key && address - mapping->key < (uint64_t)mapping->size) return mapping->owner;
  }
  return NULL;
}

CUresult vmm_retained(CUresult result, const CUmemGenericAllocationHandle *handle, void *address) {
  if (result != CUDA_SUCCESS) return result;
  charges_lock();
  struct backing *backing = backing_at((uintptr_t)address);
  if (backing) add_handle(*handle, backing);
  charges_unlock(NULL);
  return result;
}

void vmm_forget_all(void) { handles = mappings = (struct table){0}; }
