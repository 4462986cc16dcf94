/* The addresses that this process hands out by itself: to pools, graphs and reservations. */
#include "driver.h"

#define FIRST_ADDRESS (UINT64_C(3) << 32)

static Ranges taken; /* The item of a pool's or a graph's range points into `owners`. */
static char owners[MAX_CARDS - NO_DEVICE];

CUresult addresses_take(uint64_t size, uint64_t alignment, uint64_t hint, uint64_t *start) {
  if (hint < FIRST_ADDRESS || hint >= SERVER_ADDRESSES) hint = FIRST_ADDRESS;
  *start = ranges_first_fit(&taken, hint, SERVER_ADDRESSES, size, alignment);
  bool found = *start && ranges_add(&taken, (Range){.start = *start, .size = size});
  return found ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult addresses_take_for_device(CUdevice device, Range *range) {
  CardMemory memory;
  TRY(device_memory(device == NO_DEVICE ? 0 : device, &memory));
  range->size = round_up(2 * memory.total + 1, CHUNK_BYTES);
  TRY(addresses_take(range->size, CHUNK_BYTES, 0, &range->start));
  ranges_starting_at(&taken, range->start)->item = &owners[device - NO_DEVICE];
  Request request = {.kind = REQUEST_MAP, .address = range->start, .size = range->size};
  TRY(device_card_or_host(device, &request.card));
  return link_call(request, NULL);
}

void addresses_locate(uint64_t address, size_t size, Place *place) {
  const Range *range = ranges_holding(&taken, address, size);
  if (!range || !range->item) return;
  CUdevice device = (CUdevice)((char *)range->item - owners) + NO_DEVICE;
  /* A graph's addresses are never reused, so they can serve as its id. */
  *place =
      (Place){.kind = PLACE_GRAPH, .device = device, .range = *range, .buffer_id = range->start};
}

bool addresses_are_taken(uint64_t address) { return ranges_holding(&taken, address, 1); }

void addresses_shrink(uint64_t start, uint64_t kept) {
  Range *range = ranges_starting_at(&taken, start);
  if (range->item)
    link_call((Request){.kind = REQUEST_UNMAP, .address = start, .size = kept}, NULL);
  range->size = kept;
  if (!kept) ranges_remove(&taken, range);
}

uint64_t addresses_new_buffer_id(void) {
  static uint64_t last_id;
  return ++last_id;
}
