/* Finds room in the slice for an allocation, by any route. */
#include "accounts/slice.h"
#include "memory.h"
#include "pools.h"
#include "swap/swap.h"

bool room_reclaim(struct card *card) {
  bool reclaimed = frees_await();
  reclaimed |= pools_reclaim(card);
  reclaimed |= swap_reclaim(card);
  return graph_store_reclaim(card) || reclaimed;
}

bool room_reserve(const struct pending_allocation *pending) {
  if (!pending->card || slice_try(pending)) return true;
  if (room_reclaim(pending->card) && slice_try(pending)) return true;
  slice_refuse(pending->card, pending->bytes, pending->managed);
  return false;
}
