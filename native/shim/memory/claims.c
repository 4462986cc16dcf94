/* What spans all routes to memory. */
#include "memory.h"
#include "pools.h"
#include "slice.h"

bool memory_reclaim(struct card *card) {
  bool reclaimed = frees_await();
  reclaimed |= pools_reclaim(card);
  return graphs_reclaim(card) || reclaimed;
}

bool memory_claim(const struct claim *claim) {
  if (!claim->card || slice_try(claim)) return true;
  if (memory_reclaim(claim->card) && slice_try(claim)) return true;
  slice_refuse(claim->card, claim->bytes);
  return false;
}

/* The parent's tables are leaked: another of its threads may have been changing them. */
void memory_forget_all(void) {
  books_forget_all();
  holdings_forget_all();
  frees_forget_all();
  vmm_forget_all();
  pools_forget_all();
  graphs_forget_all();
  contexts_forget_all();
}
