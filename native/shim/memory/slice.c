#include "slice.h"

#include <errno.h>

#include "link.h"

/* With more room than this, overhead that NVML has yet to show cannot matter. */
#define NEAR_THE_CAP (2048 * MEBIBYTE)
#define READING_PATIENCE (600 * MILLISECOND) /* three of the agent's regular readings */

/* An agent whose readings stand still for longer is taken to be away. */
#define LONGEST_SILENCE (1500 * MILLISECOND)
/* For memory that the accounts say is free, and that a neighbour is still moving out. */
#define FULL_CARD_PATIENCE (2 * SECOND)
/* More than a page for each thread. */
#define SOME_ROOM (64 * MEBIBYTE)

enum { MOST_READINGS = 3 };

/* The agent refunds a dead process at its next reading. Without one, we must check for ourselves.
 */
enum evidence { UNASKED, FRESH, NO_AGENT };

enum verdict { TAKEN, OVER_CAP, NO_ROOM };

/* Why this thread's last allocation failed, if the cap was not the cause. */
static _Thread_local struct card *unattainable_on, *full_card;

struct estimate {
  struct slice slice;
  int64_t resident, swapped, wanted;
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
    int64_t swapped = sane(sane(slot->swap.swapped) - sane(slot->swap.returning));
    if (evidence == NO_AGENT && held + held_managed + swapped && number != pages->slot &&
        pages_slot_is_vacant(pages, number)) {
      continue;
    }
    estimate.doubtful |= reading < slot->doubt_until;
    used += held;
    estimate.swapped += swapped;
    estimate.wanted += sane(slot->wanted);
    managed += held_managed;
  }
  int64_t beyond_grant = managed - limits->extra_managed;
  estimate.spare_managed = max_ns(-beyond_grant, 0);
  estimate.resident = used + limits->unslotted;
  estimate.slice.used = estimate.resident + estimate.swapped + max_ns(beyond_grant, 0);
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

bool slice_agent_attends(struct card *card) {
  if (card->pages != link_pages) charges_post(card);
  if (!card->pages || !link_is_up()) return false;
  const struct gw_limits *limits = card->pages->limits;
  uint64_t reading = (uint64_t)limits->made_at + limits->gpus[card->gpu].readings_done;
  int64_t now = now_ns();
  if (reading != card->last_reading) card->last_reading_at = now;
  card->last_reading = reading;
  return now - card->last_reading_at < LONGEST_SILENCE;
}

void slice_call_agent(struct card *card) {
  const struct pages *pages = link_pages;
  int gpu = pages ? pages_find_gpu(pages, &card->uuid) : -1, saved_errno = errno;
  if (gpu >= 0) link_ask_for_reading(gpu);
  errno = saved_errno;
}

/* These need the lock. */
static bool is_brokered(struct card *card) {
  return card->pages && card->pages->limits->gpus[card->gpu].room && slice_agent_attends(card);
}

static bool has_room(const struct card *card, const struct estimate *estimate, int64_t more) {
  int64_t room = card->pages->limits->gpus[card->gpu].room;
  return !room || estimate->resident + more <= room;
}

static struct estimate add_up_own(const struct card *card, enum evidence evidence) {
  return add_up(card->pages, card->gpu, card, evidence);
}

/* Posts first and adds up again, so that two processes cannot both take the last of the room. */
static enum verdict take(const struct pending_allocation *pending, enum evidence evidence,
                         bool *doubtful) {
  struct card *card = pending->card;
  bool needs_room = !pending->managed && is_brokered(card);
  if (!needs_room && (!card->pages || !card->pages->limits->gpus[card->gpu].memory_cap)) {
    charges_reserve(pending);
    return TAKEN;
  }
  struct estimate estimate = add_up_own(card, evidence);
  *doubtful = estimate.doubtful;
  int64_t cost = max_ns(pending->bytes - (pending->managed ? estimate.spare_managed : 0), 0);
  int64_t left = estimate.slice.cap ? estimate.slice.cap - estimate.slice.used - cost : MOST_BYTES;
  if (left < 0) return OVER_CAP;
  if (evidence == UNASKED && estimate.doubtful && left < NEAR_THE_CAP) return OVER_CAP;
  if (evidence == UNASKED && !card->pages->limits->gpus[card->gpu].readings_done) return OVER_CAP;
  if (needs_room && !has_room(card, &estimate, cost)) return NO_ROOM;
  charges_reserve(pending);
  charges_post(card);
  if (!card->pages) return TAKEN;
  atomic_thread_fence(memory_order_seq_cst);
  estimate = add_up_own(card, evidence);
  bool fits_cap = !estimate.slice.cap || estimate.slice.used <= estimate.slice.cap;
  if (fits_cap && (!needs_room || has_room(card, &estimate, 0))) return TAKEN;
  charges_release(pending);
  return fits_cap ? NO_ROOM : OVER_CAP;
}

/* `wanted` is what this allocation has posted as such, and is withdrawn as it is taken. */
static enum verdict take_on_evidence(const struct pending_allocation *pending, int64_t wanted) {
  struct card *card = pending->card;
  enum evidence evidence = UNASKED;
  for (int readings = 0;; readings++) {
    charges_lock();
    if (evidence == NO_AGENT) charges_assume_gone(card);
    if (evidence == NO_AGENT || card->pages != link_pages) charges_post(card);
    bool doubtful = false;
    enum verdict verdict = take(pending, evidence, &doubtful);
    if (verdict == TAKEN) card->wanted -= wanted;
    const struct pages *pages = card->pages;
    int gpu = card->gpu;
    charges_unlock(card);
    /* A reading taken while other threads allocate can leave a guess beside the truth. */
    bool ask_again = evidence == FRESH && doubtful && readings < MOST_READINGS;
    if (verdict != OVER_CAP || (evidence != UNASKED && !ask_again)) return verdict;
    evidence = pages ? ask_for_reading(pages, gpu) : NO_AGENT;
  }
}

static void want(struct card *card, int64_t change) {
  charges_lock();
  card->wanted += change;
  charges_unlock(card);
}

/* False if it cannot be had. All of the tenant's wants count, since the agent meets them together.
 */
static bool await_room(const struct pending_allocation *pending) {
  struct card *card = pending->card;
  const struct pages *asked = NULL;
  for (uint64_t begun = 0;;) {
    uint32_t nudges = link_nudges;
    charges_lock();
    bool is_met = !is_brokered(card), is_hopeless = false, asks = card->pages != asked;
    if (!is_met) {
      const struct gw_gpu_limits *limits = &card->pages->limits->gpus[card->gpu];
      if (asks) begun = limits->readings_begun;
      asked = card->pages;
      bool is_fresh = limits->readings_done > begun;
      struct estimate estimate = add_up_own(card, FRESH);
      is_met = has_room(card, &estimate, pending->bytes);
      is_hopeless = is_fresh && limits->attainable &&
                    estimate.resident + estimate.swapped + estimate.wanted > limits->attainable;
    }
    charges_unlock(NULL);
    if (is_met || is_hopeless) return is_met;
    if (asks) slice_call_agent(card);
    link_await_nudge(nudges, 5 * MILLISECOND);
  }
}

bool slice_try(const struct pending_allocation *pending) {
  enum verdict verdict = take_on_evidence(pending, 0);
  if (verdict == NO_ROOM) {
    int saved_errno = errno;
    int64_t wanted = max_ns(pending->bytes, 1);
    want(pending->card, wanted);
    while (verdict == NO_ROOM && await_room(pending)) verdict = take_on_evidence(pending, wanted);
    if (verdict != TAKEN) want(pending->card, -wanted);
    errno = saved_errno;
  }
  if (verdict != TAKEN) unattainable_on = verdict == NO_ROOM ? pending->card : NULL;
  return verdict == TAKEN;
}

bool slice_reserve_return(struct card *card, bool *is_promised) {
  charges_lock();
  bool needs_room = is_brokered(card), fits = true;
  struct estimate estimate = needs_room ? add_up_own(card, FRESH) : (struct estimate){0};
  if (!needs_room || (fits = has_room(card, &estimate, card->swapped))) {
    card->returning = card->swapped;
    charges_reserve(&(struct pending_allocation){card, card->returning, false});
    charges_post(card);
    atomic_thread_fence(memory_order_seq_cst);
    if (needs_room && card->pages) {
      estimate = add_up_own(card, FRESH);
      fits = has_room(card, &estimate, 0);
    }
  }
  charges_unlock(NULL);
  *is_promised &= needs_room;
  return fits;
}

void slice_end_return(struct card *card) {
  charges_lock();
  charges_release(&(struct pending_allocation){card, card->returning, false});
  card->returning = 0;
  charges_unlock(card);
}

bool slice_holds(struct card *card) {
  return slice_try(&(struct pending_allocation){.card = card});
}

static void count_failure(struct card *card) {
  const struct pages *pages = link_pages;
  int gpu = pages ? pages_find_gpu(pages, &card->uuid) : -1;
  if (gpu >= 0) pages->counters->gpus[gpu].failures++;
  slice_call_agent(card); /* The program may be about to exit, or may have no context yet. */
}

CUresult slice_refuse(struct card *card, int64_t bytes, bool managed) {
  if (unattainable_on == card) {
    count_failure(card);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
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
  if (result == CUDA_ERROR_OUT_OF_MEMORY) full_card = card;
  return result;
}

bool slice_try_again(int64_t *since) {
  struct card *card = full_card;
  if (!card) return false;
  full_card = NULL;
  if (!*since) *since = now_ns();
  charges_lock();
  bool is_worth_it = is_brokered(card) && now_ns() - *since < FULL_CARD_PATIENCE;
  const struct pages *pages = card->pages;
  int gpu = card->gpu;
  charges_unlock(NULL);
  if (is_worth_it && ask_for_reading(pages, gpu) == FRESH) return true;
  count_failure(card);
  return false;
}

static const struct pages *capped_pages(const CUuuid *uuid, int *gpu) {
  if (!(link_limits() & GW_HAS_CAP)) return NULL;
  const struct pages *pages = link_pages;
  *gpu = pages_find_gpu(pages, uuid);
  return *gpu >= 0 && pages->limits->gpus[*gpu].memory_cap ? pages : NULL;
}

bool slice_is_roomy(const struct card *card) {
  const struct pages *pages = link_pages;
  int gpu = pages ? pages_find_gpu(pages, &card->uuid) : -1;
  const struct gw_gpu_limits *limits = gpu < 0 ? NULL : &pages->limits->gpus[gpu];
  int64_t room = limits ? limits->room : 0;
  if (!room && (!limits || !limits->memory_cap)) return true;
  if (pages->slot < 0 || !limits->readings_done) return false;
  struct estimate estimate = add_up(pages, gpu, NULL, UNASKED);
  return (!estimate.slice.cap || estimate.slice.cap - estimate.slice.used > NEAR_THE_CAP) &&
         (!room || room - estimate.resident > SOME_ROOM);
}

int64_t slice_card_free(const CUuuid *uuid, int64_t by_driver) {
  const struct pages *pages = link_is_up() ? link_pages : NULL;
  int gpu = pages ? pages_find_gpu(pages, uuid) : -1;
  const struct gw_gpu_limits *limits = gpu < 0 ? NULL : &pages->limits->gpus[gpu];
  if (!limits || !limits->room || !limits->attainable) return by_driver;
  struct estimate estimate = add_up(pages, gpu, NULL, UNASKED);
  return max_ns(limits->attainable - estimate.resident - estimate.swapped, 0);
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
