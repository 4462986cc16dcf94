/* Device memory. Every byte is counted, but only the start of an allocation holds data. */
#include <stdlib.h>
#include <string.h>

#include "server.h"

typedef struct {
  Context *context;
  MemoryKind kind;
  bool is_marked;
  unsigned char *data; /* NULL until it is used. */
} Allocation;

static uint64_t page_start(uint64_t address) { return address - address % PAGE_BYTES; }

/* The pages that a range touches and no allocation does. Only its two ends can be shared. */
static uint64_t unshared_bytes(const Ranges *allocations, uint64_t start, uint64_t size) {
  uint64_t first = page_start(start), last = page_start(start + size - 1);
  uint64_t bytes = last - first + PAGE_BYTES;
  if (ranges_overlapping(allocations, first, PAGE_BYTES)) bytes -= PAGE_BYTES;
  if (last != first && ranges_overlapping(allocations, last, PAGE_BYTES)) bytes -= PAGE_BYTES;
  return bytes;
}

static CUresult charge(Context *context, MemoryKind kind, int64_t bytes) {
  if (kind != MEMORY_MANAGED) return charge_context(context, bytes);
  context->card->managed_bytes += bytes;
  return CUDA_SUCCESS;
}

static void release(Ranges *allocations, Range *found) {
  Range range = *found;
  Allocation *allocation = range.item;
  ranges_remove(allocations, found);
  charge(allocation->context, allocation->kind,
         -unshared_bytes(allocations, range.start, range.size));
  free(allocation->data);
  free(allocation);
}

void memory_release_all(Context *context) {
  Ranges *allocations = &context->client->allocations;
  for (size_t i = allocations->count; i--;) {
    const Allocation *allocation = allocations->all[i].item;
    if (allocation->context == context) release(allocations, &allocations->all[i]);
  }
  charge_context(context, -context->memory_bytes);
}

/* Room in a page that is already paid for, or 0. */
static uint64_t place_in_shared_page(const Context *context, MemoryKind kind, uint64_t size) {
  const Ranges *allocations = &context->client->allocations;
  uint64_t tried = 0;
  for (size_t i = 0; size < PAGE_BYTES && i < allocations->count; i++) {
    const Allocation *neighbour = allocations->all[i].item;
    uint64_t page = page_start(range_end(&allocations->all[i]) - 1);
    if (page == tried || neighbour->context != context || neighbour->kind != kind) continue;
    tried = page;
    uint64_t start =
        ranges_first_fit(allocations, page, page + PAGE_BYTES, size, ALLOCATION_ALIGNMENT);
    if (start) return start;
  }
  return 0;
}

CUresult memory_allocate(Context *context, MemoryKind kind, uint64_t size, uint64_t *address) {
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > SERVER_ADDRESSES) return CUDA_ERROR_OUT_OF_MEMORY;
  Ranges *allocations = &context->client->allocations;
  uint64_t start = place_in_shared_page(context, kind, size);
  if (!start) {
    start = ranges_first_fit(allocations, SERVER_ADDRESSES, 2 * SERVER_ADDRESSES,
                             round_up(size, PAGE_BYTES), PAGE_BYTES);
  }
  if (!start || charge(context, kind, unshared_bytes(allocations, start, size)) != CUDA_SUCCESS) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Allocation *allocation = allocate_or_exit(sizeof *allocation);
  *allocation = (Allocation){.context = context, .kind = kind};
  if (!ranges_add(allocations, (Range){start, size, allocation})) abort();
  *address = start;
  return CUDA_SUCCESS;
}

CUresult memory_free(Client *client, uint64_t address, FreeStep step) {
  Range *range = ranges_starting_at(&client->allocations, address);
  Allocation *allocation = range ? range->item : NULL;
  if (!range || allocation->is_marked != (step == FREE_MARKED)) return CUDA_ERROR_INVALID_VALUE;
  if (step == FREE_LATER) {
    allocation->is_marked = true;
  } else {
    release(&client->allocations, range);
  }
  return CUDA_SUCCESS;
}

/* Finds the stored part of a range. Returns false unless one allocation holds the whole range. */
static bool locate(Client *client, uint64_t address, uint64_t size, unsigned char **stored,
                   size_t *stored_size) {
  const Range *range = ranges_holding(&client->allocations, address, size);
  if (!range) return false;
  Allocation *allocation = range->item;
  if (!allocation->data) allocation->data = allocate_or_exit(MIN(range->size, STORED_BYTES));
  uint64_t offset = MIN(address - range->start, STORED_BYTES);
  *stored = allocation->data + offset;
  *stored_size = MIN(size, STORED_BYTES - offset);
  return true;
}

CUresult memory_read(Client *client, uint64_t address, void *data, uint64_t size) {
  unsigned char *stored;
  size_t stored_size;
  if (!locate(client, address, size, &stored, &stored_size)) return CUDA_ERROR_INVALID_VALUE;
  memset(data, 0, size);
  memcpy(data, stored, stored_size);
  return CUDA_SUCCESS;
}

CUresult memory_write(Client *client, uint64_t address, const void *data, uint64_t size) {
  unsigned char *stored;
  size_t stored_size;
  if (!locate(client, address, size, &stored, &stored_size)) return CUDA_ERROR_INVALID_VALUE;
  memcpy(stored, data, stored_size);
  return CUDA_SUCCESS;
}

/* Whether it is an allocation that nothing has touched, and so all zeros. */
static bool is_blank(const Client *client, uint64_t address) {
  const Range *range = ranges_holding(&client->allocations, address, 1);
  return range && !((const Allocation *)range->item)->data;
}

void memory_fill(Client *client, uint64_t address, uint32_t word, uint64_t size) {
  unsigned char *stored;
  size_t stored_size;
  if (!word && is_blank(client, address)) return;
  if (!locate(client, address, size, &stored, &stored_size)) return;
  size_t whole = stored_size - stored_size % sizeof word;
  for (size_t at = 0; at < whole; at += sizeof word) memcpy(stored + at, &word, sizeof word);
  memcpy(stored + whole, &word, stored_size - whole);
}

void memory_copy(Client *client, uint64_t to, uint64_t from, uint64_t size) {
  static unsigned char data[STORED_BYTES];
  size = MIN(size, sizeof data);
  if (!size || (is_blank(client, to) && is_blank(client, from))) return;
  if (memory_read(client, from, data, size) != CUDA_SUCCESS &&
      !host_memory_load(client, from, data, size)) {
    return;
  }
  if (!host_memory_store(client, to, data, size)) memory_write(client, to, data, size);
}
