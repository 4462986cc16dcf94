/* Copies that one card's stream makes of another card's region. Plain memory needs no peer access
 * for that, but virtual memory does, unless the copy names its contexts. */
#include "regions.h"
#include "swap.h"

/* NULL for all but a card's plain memory, which the driver is left to judge. */
static CUcontext context_of_plain(CUdeviceptr address) {
  CUcontext context = NULL;
  unsigned type = 0, is_managed = 0;
  int asked[] = {CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                 CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void *answers[] = {&context, &type, &is_managed};
  bool is_known = !driver.cuPointerGetAttributes(3, asked, answers, address);
  return is_known && type == CU_MEMORYTYPE_DEVICE && !is_managed ? context : NULL;
}

/* True if it is a region that the card cannot reach. A free of it now waits for that card too. */
static bool note_copier(CUdeviceptr address, const struct card *copier, CUcontext *owner) {
  blocks_lock();
  struct region *region = regions_at(address);
  bool is_closed = region && !(regions_users(region->card) >> copier->device & 1);
  if (is_closed) region->copiers |= UINT32_C(1) << copier->device;
  *owner = region ? region->context : NULL;
  blocks_unlock();
  return is_closed;
}

bool swap_copy_crosses(CUdeviceptr to, CUdeviceptr from, CUstream stream, struct crossing *out) {
  if (!door_in_use || charges_cards_in_use < 2) return false;
  const struct card *copier = charges_stream_card(stream);
  if (!copier) return false;
  bool is_closed = note_copier(to, copier, &out->target);
  is_closed |= note_copier(from, copier, &out->source);
  if (!is_closed) return false;
  if (!out->target) out->target = context_of_plain(to);
  if (!out->source) out->source = context_of_plain(from);
  return out->target && out->source;
}
