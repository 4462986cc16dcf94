#include "estimate.h"

#include "ledger.h"
#include "link.h"

static int64_t sane(int64_t bytes) { return clamp_ns(bytes, 0, MOST_BYTES); }

struct estimate estimate_of(const struct pages *pages, int gpu, const struct card *own,
                            enum evidence evidence) {
  const struct gw_gpu_limits *limits = &pages->limits->gpus[gpu];
  struct estimate estimate = {.slice.cap = estimate_cap(limits),
                              .doubtful = !limits->readings_done};
  bool unposted = own && pages->slot < 0;
  int64_t used = unposted ? own->pending + own->settled + own->guess : 0;
  int64_t managed = unposted ? own->managed : 0;
  int slots_used = (int)min_ns((int64_t)pages->limits->slots_used, GW_PROCESS_SLOTS);
  for (int number = 0; number < slots_used; number++) {
    const struct gw_process_slot *slot = &pages->counters->slots[gpu][number];
    const struct gw_overhead *overhead = &pages->limits->overhead[gpu][number];
    uint64_t reading = overhead->reading;
    int64_t held = sane(slot->pending);
    held += sane(slot->settled) + overhead->bytes;
    int64_t held_managed = sane(slot->managed);
    if (reading < slot->guess_until) held += sane(slot->guess);
    /* Only an agent would tell of its return. */
    if (overhead->off_card && number != pages->slot && evidence != NO_AGENT && link_is_up())
      continue;
    int64_t swapped = sane(sane(slot->swap.swapped) - sane(slot->swap.returning));
    if (evidence == NO_AGENT && held + held_managed + swapped && number != pages->slot &&
        pages_slot_is_vacant(pages, number)) {
      continue;
    }
    estimate.doubtful |= reading < slot->doubt_until;
    used += held;
    estimate.swapped += swapped;
    managed += held_managed;
  }
  int64_t beyond_grant = managed - limits->extra_managed;
  estimate.spare_managed = max_ns(-beyond_grant, 0);
  int64_t unslotted = limits->unslotted, cap = limits->memory_cap, budget = limits->budget;
  estimate.resident = used + unslotted;
  estimate.slice.used = estimate.resident + estimate.swapped + max_ns(beyond_grant, 0);
  estimate.slice.left = cap ? cap - estimate.slice.used : INT64_MAX;
  if (!budget) return estimate;
  int64_t left = budget - estimate.slice.used;
  if (pages->ledger) left += unslotted - ledger_others(pages, gpu, evidence, &estimate.doubtful);
  estimate.is_by_budget = left < estimate.slice.left;
  estimate.slice.left = min_ns(estimate.slice.left, left);
  return estimate;
}
