/* The device memory that the server places, in pages that small allocations share. */
#include <stdlib.h>

#include "server.h"

Client *clients;

typedef struct {
  Context *context;
  MemoryKind kind;
  bool is_marked;
  Store *store;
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
  if (kind == MEMORY_IMPORTED) return CUDA_SUCCESS;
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
  store_release(allocation->store);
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

/* `shared` is NULL for new memory. */
static CUresult place(Context *context, MemoryKind kind, uint64_t size, Store *shared,
                      uint64_t *address) {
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
  allocation->store = shared ? store_retain(shared) : store_create(context->card, size);
  if (!ranges_add(allocations, (Range){start, size, allocation})) abort();
  *address = start;
  return CUDA_SUCCESS;
}

CUresult memory_allocate(Context *context, MemoryKind kind, uint64_t size, uint64_t *address) {
  if (kind >= MEMORY_IMPORTED) return CUDA_ERROR_INVALID_VALUE;
  return place(context, kind, size, NULL, address);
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

CUresult memory_share(Client *client, uint64_t address, uint64_t *id) {
  Store *store = memory_piece(client, address, 1).store;
  if (!store) return CUDA_ERROR_INVALID_VALUE;
  store->is_shared = true;
  *id = store->id;
  return CUDA_SUCCESS;
}

static const Allocation *find_shared(uint64_t id) {
  for (const Client *client = clients; client; client = client->next) {
    for (size_t i = 0; i < client->allocations.count; i++) {
      const Allocation *allocation = client->allocations.all[i].item;
      const Store *store = allocation->store;
      if (allocation->kind == MEMORY_PLAIN && store->is_shared && store->id == id)
        return allocation;
    }
  }
  return NULL;
}

CUresult memory_open_shared(Context *context, uint64_t id, bool allows_peer, Imported *imported) {
  const Allocation *original = find_shared(id);
  if (!original) return CUDA_ERROR_INVALID_HANDLE;
  if (original->context->client == context->client) return CUDA_ERROR_INVALID_CONTEXT;
  Store *store = original->store;
  if (store->card != context->card && !allows_peer) return CUDA_ERROR_INVALID_VALUE;
  *imported = (Imported){.size = store->size, .unit = store->card - cards};
  return place(context, MEMORY_IMPORTED, store->size, store, &imported->name);
}

bool memory_is_private(const Client *client) {
  for (size_t i = 0; i < client->allocations.count; i++) {
    const Allocation *allocation = client->allocations.all[i].item;
    if (allocation->kind == MEMORY_MANAGED || allocation->store->is_shared) return false;
  }
  return true;
}

Piece memory_piece(const Client *client, uint64_t address, uint64_t size) {
  const Range *range = ranges_holding(&client->allocations, address, 1);
  if (!range) return (Piece){0};
  return piece_of(range, ((const Allocation *)range->item)->store, address, size);
}

bool memory_allows(const Context *context, uint64_t address, uint64_t size, Use use) {
  const Range *range = ranges_holding(&context->client->allocations, address, size);
  if (!range) return false;
  const Allocation *allocation = range->item;
  const Context *owner = allocation->context;
  return !use.by_kernel || allocation->kind == MEMORY_MANAGED || owner->card == context->card ||
         ranges_starting_at(&context->peers, owner->id);
}
