/* Frees in stream order, which take effect at a later synchronisation. */
#include <stdlib.h>

#include "pool.h"

static PendingFree *plain_frees; /* Of memory that the server keeps. */

CUresult frees_add(CUdeviceptr address, Position position) {
  if (pointer_locate(address, 1).kind == PLACE_IMPORTED) return CUDA_ERROR_INVALID_VALUE;
  TRY(link_call((Request){.kind = REQUEST_FREE, .address = address, .value = FREE_LATER}, NULL));
  pointers_remove(address);
  PendingFree *pending = malloc(sizeof *pending);
  if (!pending) return CUDA_ERROR_OUT_OF_MEMORY;
  *pending = (PendingFree){.next = plain_frees, .range.start = address, .position = position};
  plain_frees = pending;
  return CUDA_SUCCESS;
}

CUresult frees_observe(void) {
  for (PendingFree **link = &plain_frees; *link;) {
    PendingFree *pending = *link;
    if (!link_has_reached(pending->position)) {
      link = &pending->next;
      continue;
    }
    /* This fails, harmlessly, if the memory has gone with its context. */
    Request request = {.kind = REQUEST_FREE, .address = pending->range.start, .value = FREE_MARKED};
    link_call(request, NULL);
    *link = pending->next;
    free(pending);
  }
  return pools_observe_frees();
}
