#include "streams.h"

#include "contract.h"
#include "driver.h"

enum { ATTRIBUTE_PRIORITY = 8 };

/* Greater priorities are smaller numbers. The least and the greatest stay apart from the rest, and
 * no two change places. */
static int in_band(int own, int priority) {
  int least, greatest;
  if (priority == GW_NORMAL || DRIVER_TRY(cuCtxGetStreamPriorityRange, &least, &greatest)) {
    return own;
  }
  int steps = least - greatest, width = steps / 2;
  if (width < 1) return own;
  int step = least - own;
  step = step <= 0 ? 0 : step >= steps ? width : 1 + (step - 1) * (width - 1) / (steps - 1);
  return (priority == GW_HIGH ? greatest + width : least) - step;
}

static struct placing *find_or_add(struct placings *placings, unsigned long long id, int current) {
  for (unsigned i = 0; i < placings->count && i < PLACINGS; i++) {
    if (placings->ring[i].stream_id == id) return &placings->ring[i];
  }
  struct placing *placing = &placings->ring[placings->count++ % PLACINGS];
  *placing = (struct placing){id, current, current};
  return placing;
}

void streams_place(struct placings *placings, struct placed *placed, CUstream stream,
                   int priority) {
  if (priority == GW_NORMAL && !placings->count) return;
  unsigned long long id; /* Handles are reused, and ids are not. */
  int current;
  if (DRIVER_TRY(cuStreamGetId, stream, &id)) return;
  if (placed->known && placed->stream_id == id && placed->priority == priority) return;
  *placed = (struct placed){true, id, priority};
  if (DRIVER_TRY(cuStreamGetPriority, stream, &current)) return;
  struct placing *placing = find_or_add(placings, id, current);
  if (placing->given != current) placing->own = placing->given = current; /* The tenant moved it. */
  _Alignas(8) int value[16] = {in_band(placing->own, priority)};
  if (value[0] != current && !DRIVER_TRY(cuStreamSetAttribute, stream, ATTRIBUTE_PRIORITY, value)) {
    placing->given = value[0];
  }
}
