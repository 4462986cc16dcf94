/* Memory at addresses that a client chose: virtual memory, and the ranges of pools and graphs. */
#include "server.h"

typedef struct {
  Store *store;
  bool is_virtual;                 /* If not, copies and memsets need no access. */
  unsigned char access[MAX_CARDS]; /* ACCESS_ flags. */
} Mapping;

uint64_t handle_add(Client *client, Store *store) {
  static uint64_t last_handle;
  if (!ranges_add(&client->handles, (Range){++last_handle, 1, store})) abort();
  return last_handle;
}

Store *handle_store(const Client *client, uint64_t handle) {
  const Range *range = ranges_starting_at(&client->handles, handle);
  return range ? range->item : NULL;
}

CUresult handle_create(Client *client, Card *card, uint64_t size, uint64_t *handle) {
  if (!size || size > SERVER_ADDRESSES) return CUDA_ERROR_INVALID_VALUE;
  if (card && charge_client(client, card, size) != CUDA_SUCCESS) return CUDA_ERROR_OUT_OF_MEMORY;
  Store *store = store_create(card, size);
  store->is_charged = card != NULL;
  store->payer = client;
  *handle = handle_add(client, store);
  return CUDA_SUCCESS;
}

CUresult handle_release(Client *client, uint64_t handle) {
  Range *range = ranges_starting_at(&client->handles, handle);
  if (!range) return CUDA_ERROR_INVALID_VALUE;
  Store *store = range->item;
  ranges_remove(&client->handles, range);
  /* What others still hold stays on the card, and may outlive this client. */
  if (store->payer == client && store->reference_count > 1 && !client_holds(client, store)) {
    if (store->is_charged) charges_disown(client, store->card, store->size);
    store->payer = NULL;
  }
  store_release(store);
  return CUDA_SUCCESS;
}

bool client_holds(const Client *client, const Store *store) {
  for (size_t i = 0; i < client->handles.count; i++) {
    if (client->handles.all[i].item == store) return true;
  }
  return false;
}

static int card_index(const Card *unit) { return parent_of((int)(unit - cards)); }

CUresult mapping_add(Client *client, const Request *request) {
  Store *store = handle_store(client, request->value);
  uint64_t limit = store ? store->size : SERVER_ADDRESSES;
  if ((request->value && !store) || !request->size || request->size > limit ||
      ranges_overlapping(&client->mappings, request->address, request->size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Card *card = card_at(request->card);
  Mapping *mapping = allocate_or_exit(sizeof *mapping);
  mapping->is_virtual = store != NULL;
  mapping->store = store ? store_retain(store) : store_create(card, request->size);
  for (int i = 0; !store && i < MAX_CARDS; i++) {
    if (!card || card_index(card) == i) mapping->access[i] = ACCESS_READ_WRITE;
  }
  if (!ranges_add(&client->mappings, (Range){request->address, request->size, mapping})) abort();
  return CUDA_SUCCESS;
}

CUresult mapping_shrink(Client *client, uint64_t address, uint64_t kept, Range *lost) {
  Range *range = ranges_starting_at(&client->mappings, address);
  if (!range || kept > range->size) return CUDA_ERROR_INVALID_VALUE;
  *lost = (Range){.start = address + kept, .size = range->size - kept};
  if (kept) {
    range->size = kept;
    return CUDA_SUCCESS;
  }
  Mapping *mapping = range->item;
  ranges_remove(&client->mappings, range);
  store_release(mapping->store);
  free(mapping);
  return CUDA_SUCCESS;
}

CUresult mapping_set_access(Client *client, uint64_t address, const Card *card, unsigned flags) {
  const Range *range = ranges_starting_at(&client->mappings, address);
  if (!range || !card) return CUDA_ERROR_INVALID_VALUE;
  ((Mapping *)range->item)->access[card_index(card)] = flags;
  return CUDA_SUCCESS;
}

CUresult mapping_set_backed(Client *client, uint64_t address, uint64_t size, bool is_backed) {
  Piece piece = mapping_piece(client, address, size);
  if (!size || piece.size != size) return CUDA_ERROR_INVALID_VALUE;
  store_set_backed(piece.store, piece.offset, size, is_backed);
  return CUDA_SUCCESS;
}

Piece mapping_piece(const Client *client, uint64_t address, uint64_t size) {
  const Range *range = ranges_holding(&client->mappings, address, 1);
  return range ? piece_of(range, ((const Mapping *)range->item)->store, address, size) : (Piece){0};
}

bool mappings_allow(const Context *context, uint64_t address, uint64_t size, Use use) {
  unsigned needed = use.writes ? ACCESS_READ_WRITE : ACCESS_READ;
  for (uint64_t at = 0; at < size;) {
    const Range *range = ranges_holding(&context->client->mappings, address + at, 1);
    if (!range) return false;
    const Mapping *mapping = range->item;
    bool has_access =
        use.needs_no_access || (mapping->access[card_index(context->card)] & needed) == needed;
    if (!has_access && (mapping->is_virtual || use.by_kernel)) return false;
    Piece piece = piece_of(range, mapping->store, address + at, size - at);
    if (!store_is_backed(piece.store, piece.offset, piece.size)) return false;
    at += piece.size;
  }
  return true;
}

void mappings_release_all(Client *client) {
  Ranges *mappings = &client->mappings, *handles = &client->handles;
  while (mappings->count)
    mapping_shrink(client, mappings->all[mappings->count - 1].start, 0, &(Range){0});
  while (handles->count) handle_release(client, handles->all[handles->count - 1].start);
  ranges_clear(mappings);
  ranges_clear(handles);
}
