#include "slice.h"

#include <errno.h>

#include "link.h"

/* With more room than this, overhead that NVML has yet to show cannot matter. */
#define NEAR_THE_CAP (2048 * MEBIBYTE)
#define READING_PATIENCE (600 * MILLISECOND) /* three of the agent's regular readings */

enum { MOST_READINGS = 3 };

/* The agent refunds a dead process at its next reading. Without one, we must check for ourselves.
 */
enum evidence { UNASKED, FRESH, NO_AGENT };

struct estimate {
  struct slice slice;
  int64_t spare_managed; /* what is left of the grant beyond the cap */
  bool doubtful;
};

static int64_t sane(int64_t bytes) { return clamp_ns(bytes, 0, MOST_BYTES); }

/* `own` is this process's card, if it has used it. The caller then holds charges_lock. */
static struct estimate add_up(const struct pages *pages, int gpu, const struct card *own,
                              enum evidence evidence) {
  const struct gw_gpu_limits *limits = &pages->limits->gpus[gpu];
  struct estimate estimate = {.slice.cap = limits->memory_cap, .doubtful = !limits->readings_done};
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
    if (evidence == NO_AGENT && held + held_managed && number != pages->slot &&
        pages_slot_is_vacant(pages, number)) {
      continue;
    }
    estimate.doubtful |= reading < slot->doubt_until;
    used += held;
    managed += held_managed;
  }
  int64_t beyond_grant = managed - limits->extra_managed;
  estimate.spare_managed = max_ns(-beyond_grant, 0);
  estimate.slice.used = used + max_ns(beyond_grant, 0) + limits->unslotted;
  return estimate;
}

static enum evidence ask_for_reading(const struct pages *pages, int gpu) {
  /* An agent that hangs, or whose NVML does, is waited for once. */
  static const struct pages *_Atomic silent_pages[GW_MAX_GPUS];
  static _Atomic uint64_t silent_after[GW_MAX_GPUS];
  const struct gw_gpu_limits *limits = &pages->limits->gpus[gpu];
  if (silent_pages[gpu] == pages && limits->readings_done == silent_after[gpu]) return NO_AGENT;
  int saved_errno = errno;
  uint64_t begun = limits->readings_begun;
  bool waiting = link_ask_for_reading(gpu);
  for (int64_t since = now_ns(); waiting && limits->readings_done <= begun;) {
    int64_t waited = now_ns() - since;
    if (waited > READING_PATIENCE) {
      silent_after[gpu] = limits->readings_done;
      silent_pages[gpu] = pages;
      break;
    }
    sleep_ns(clamp_ns(waited / 8, 100 * MICROSECOND, 5 * MILLISECOND));
    waiting = link_is_up();
  }
  errno = saved_errno;
  return limits->readings_done > begun ? FRESH : NO_AGENT;
}

/* Posts first and adds up again, so that two processes cannot both take the last of the room. */
static bool take(const struct pending_allocation *pending, enum evidence evidence, bool *doubtful) {
  struct card *card = pending->card;
  if (!card->pages || !card->pages->limits->gpus[card->gpu].memory_cap) {
    charges_reserve(pending);
    return true;
  }
  struct estimate estimate = add_up(card->pages, card->gpu, card, evidence);
  *doubtful = estimate.doubtful;
  int64_t cost = max_ns(pending->bytes - (pending->managed ? estimate.spare_managed : 0), 0);
  int64_t room = estimate.slice.cap - estimate.slice.used - cost;
  if (estimate.slice.cap && room < 0) return false;
  if (evidence == UNASKED && estimate.doubtful && room < NEAR_THE_CAP) return false;
  if (evidence == UNASKED && !card->pages->limits->gpus[card->gpu].readings_done) return false;
  const struct pages *pages = card->pages;
  int gpu = card->gpu;
  charges_reserve(pending);
  charges_post(card);
  atomic_thread_fence(memory_order_seq_cst);
  struct slice slice = add_up(pages, gpu, card, evidence).slice;
  if (!slice.cap || slice.used <= slice.cap) return true;
  charges_release(pending);
  return false;
}

bool slice_try(const struct pending_allocation *pending) {
  struct card *card = pending->card;
  enum evidence evidence = UNASKED;
  for (int readings = 0;; readings++) {
    charges_lock();
    if (evidence == NO_AGENT) charges_assume_gone(card);
    if (evidence == NO_AGENT || card->pages != link_pages) charges_post(card);
    bool doubtful = false, taken = take(pending, evidence, &doubtful);
    const struct pages *pages = card->pages;
    int gpu = card->gpu;
    charges_unlock(card);
    /* A reading taken while other threads allocate can leave a guess beside the truth. */
    bool ask_again = evidence == FRESH && doubtful && readings < MOST_READINGS;
    if (taken || (evidence != UNASKED && !ask_again)) return taken;
    evidence = pages ? ask_for_reading(pages, gpu) : NO_AGENT;
  }
}

bool slice_holds(struct card *card) {
  return slice_try(&(struct pending_allocation){.card = card});
}

CUresult slice_refuse(struct card *card, int64_t bytes, bool managed) {
  charges_lock();
  if (card->pages) {
    struct gw_gpu_counters *counters = &card->pages->counters->gpus[card->gpu];
    counters->refused_bytes = (uint64_t)bytes;
    counters->managed_refusals += managed;
    counters->refusals++;
  }
  charges_unlock(NULL);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult slice_answered(struct card *card, CUresult result) {
  const struct pages *pages = result == CUDA_ERROR_OUT_OF_MEMORY && card ? link_pages : NULL;
  int gpu = pages ? pages_find_gpu(pages, &card->uuid) : -1;
  if (gpu < 0) return result;
  pages->counters->gpus[gpu].failures++;
  int saved_errno = errno;
  link_ask_for_reading(gpu); /* The program may be about to exit, or may have no context yet. */
  errno = saved_errno;
  return result;
}

static const struct pages *capped_pages(const CUuuid *uuid, int *gpu) {
  if (!(link_limits() & GW_HAS_CAP)) return NULL;
  const struct pages *pages = link_pages;
  *gpu = pages_find_gpu(pages, uuid);
  return *gpu >= 0 && pages->limits->gpus[*gpu].memory_cap ? pages : NULL;
}

bool slice_is_roomy(const struct card *card) {
  int gpu;
  const struct pages *pages = capped_pages(&card->uuid, &gpu);
  if (!pages) return true;
  if (pages->slot < 0 || !pages->limits->gpus[gpu].readings_done) return false;
  struct slice slice = add_up(pages, gpu, NULL, UNASKED).slice;
  return slice.cap - slice.used > NEAR_THE_CAP;
}

int64_t slice_cap(const CUuuid *uuid) {
  int gpu;
  const struct pages *pages = capped_pages(uuid, &gpu);
  return pages ? pages->limits->gpus[gpu].memory_cap : 0;
}

bool slice_read(const CUuuid *uuid, struct slice *slice) {
  int gpu;
  const struct pages *pages = capped_pages(uuid, &gpu);
  if (!pages) return false;
  for (enum evidence evidence = link_is_up() ? UNASKED : NO_AGENT;;) {
    charges_lock();
    struct estimate estimate = add_up(pages, gpu, charges_card_by_uuid(uuid), evidence);
    charges_unlock(NULL);
    *slice = estimate.slice;
    if (!estimate.doubtful || evidence != UNASKED) return slice->cap > 0;
    evidence = ask_for_reading(pages, gpu);
  }
}
