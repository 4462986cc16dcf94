#include "slice.h"

#include <errno.h>

#include "estimate.h"
#include "ledger.h"
#include "link.h"

/* With more room than this, overhead that NVML has yet to show cannot matter. */
#define NEAR_THE_CAP (2048 * MEBIBYTE)

/* For memory that the accounts say is free, and that a neighbour is still moving out. */
#define FULL_CARD_PATIENCE (2 * SECOND)
/* More than a page for each thread. */
#define SOME_ROOM (64 * MEBIBYTE)

enum { MOST_READINGS = 3 };

enum verdict { TAKEN, OVER_CAP, OVER_BUDGET, FURTHER_CARD, NO_ROOM };

/* Why this thread's last allocation failed, if the cap was not the cause. */
static _Thread_local struct card *unattainable_on, *full_card;
static _Thread_local enum verdict last_refusal;

/* These need the lock. */
static bool is_brokered(struct card *card) {
  return card->pages && card->pages->limits->gpus[card->gpu].room && readings_go_on(card);
}

/* What it has given up is for a neighbour, though its own room falls only once NVML shows that. */
static bool is_leaving(const struct card *card) {
  const struct pages *pages = card->pages;
  return card->swapped && pages->slot >= 0 && pages->limits->orders[card->gpu][pages->slot].least;
}

static bool has_room(const struct card *card, const struct estimate *estimate, int64_t more) {
  int64_t room = card->pages->limits->gpus[card->gpu].room;
  return !room || (estimate->resident + more <= room && !is_leaving(card));
}

static struct estimate own_estimate(const struct card *card, enum evidence evidence) {
  return estimate_of(card->pages, card->gpu, card, evidence);
}

static bool is_limited(const struct pages *pages, int gpu) {
  return pages && (estimate_cap(&pages->limits->gpus[gpu]) || pages->limits->gpus_refused);
}

static bool is_read(const struct pages *pages, int gpu) {
  return pages->limits->gpus[gpu].readings_done && (!pages->ledger || pages->ledger->is_read[gpu]);
}

static enum verdict over(const struct estimate *estimate) {
  return estimate->is_by_budget ? OVER_BUDGET : OVER_CAP;
}

/* Posts first and adds up again, so that two processes cannot both take the last of the room. */
static enum verdict take(const struct pending_allocation *pending, enum evidence evidence,
                         bool *doubtful) {
  struct card *card = pending->card;
  bool needs_room = !pending->managed && is_brokered(card);
  if (!needs_room && !is_limited(card->pages, card->gpu)) {
    charges_reserve(pending);
    return TAKEN;
  }
  struct estimate estimate = own_estimate(card, evidence);
  *doubtful = estimate.doubtful;
  int64_t cost = max_ns(pending->bytes - (pending->managed ? estimate.spare_managed : 0), 0);
  int64_t left = estimate.slice.left - cost;
  if (ledger_cards_in_the_way(card, evidence)) return FURTHER_CARD;
  if (left < 0) return over(&estimate);
  if (evidence == UNASKED && estimate.doubtful && left < NEAR_THE_CAP) return OVER_CAP;
  if (evidence == UNASKED && !is_read(card->pages, card->gpu)) return OVER_CAP;
  if (needs_room && !has_room(card, &estimate, cost)) return NO_ROOM;
  charges_reserve(pending);
  charges_post(card);
  if (!card->pages) return TAKEN;
  atomic_thread_fence(memory_order_seq_cst);
  estimate = own_estimate(card, evidence);
  bool fits = estimate.slice.left >= 0, is_further = ledger_cards_in_the_way(card, evidence);
  if (fits && !is_further && (!needs_room || has_room(card, &estimate, 0))) return TAKEN;
  charges_release(pending);
  *doubtful = true; /* The other may have withdrawn too. */
  return is_further ? FURTHER_CARD : fits ? NO_ROOM : over(&estimate);
}

/* Of each GPU that has a bit. */
static enum evidence await_readings(const struct pages *pages, uint32_t gpus) {
  enum evidence evidence = FRESH;
  for (; gpus; gpus &= gpus - 1) {
    if (readings_await(pages, __builtin_ctz(gpus)) == NO_AGENT) evidence = NO_AGENT;
  }
  return evidence;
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
    uint32_t gpus = pages ? UINT32_C(1) << card->gpu : 0;
    /* The person may just have left one of those. */
    if (pages && verdict == FURTHER_CARD) gpus |= ledger_cards_in_the_way(card, evidence);
    charges_unlock(card);
    /* A reading taken while other threads allocate can leave a guess beside the truth. */
    bool ask_again = evidence == FRESH && doubtful && readings < MOST_READINGS;
    if (verdict == TAKEN || verdict == NO_ROOM || (evidence != UNASKED && !ask_again))
      return verdict;
    evidence = pages ? await_readings(pages, gpus) : NO_AGENT;
  }
}

static void want(struct card *card, int64_t change) {
  charges_lock();
  card->wanted += change;
  charges_unlock(card);
}

/* False if it cannot be had, whatever the tenant's other allocations want. What is attainable can
 * dip while NVML lags behind a move, so it takes a later reading to confirm that. */
static bool await_room(const struct pending_allocation *pending) {
  struct card *card = pending->card;
  const struct pages *asked = NULL;
  bool was_short = false;
  for (uint64_t begun = 0;;) {
    uint32_t nudges = link_nudges;
    charges_lock();
    bool is_met = !is_brokered(card), is_hopeless = false, asks = card->pages != asked;
    if (!is_met) {
      const struct gw_gpu_limits *limits = &card->pages->limits->gpus[card->gpu];
      uint64_t done = limits->readings_done;
      struct estimate estimate = own_estimate(card, FRESH);
      int64_t attainable = limits->attainable, held = estimate.resident + estimate.swapped;
      bool is_short = attainable && held + max_ns(pending->bytes, 1) > attainable;
      asks |= is_short && !was_short;
      was_short = is_short;
      if (asks) begun = limits->readings_begun;
      asked = card->pages;
      is_met = has_room(card, &estimate, pending->bytes);
      is_hopeless = is_short && done > begun;
    }
    charges_unlock(NULL);
    if (is_met || is_hopeless) return is_met;
    if (asks) readings_ask(card);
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
  if (verdict != TAKEN) last_refusal = verdict;
  return verdict == TAKEN;
}

bool slice_reserve_return(struct card *card, bool *is_promised) {
  charges_lock();
  bool needs_room = is_brokered(card), fits = true;
  struct estimate estimate = needs_room ? own_estimate(card, FRESH) : (struct estimate){0};
  if (!needs_room || (fits = has_room(card, &estimate, card->swapped))) {
    card->returning = card->swapped;
    charges_reserve(&(struct pending_allocation){card, card->returning, false});
    charges_post(card);
    atomic_thread_fence(memory_order_seq_cst);
    if (needs_room && card->pages) {
      estimate = own_estimate(card, FRESH);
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
  readings_ask(card); /* The program may be about to exit, or may have no context yet. */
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
    counters->budget_refusals += last_refusal == OVER_BUDGET;
    counters->card_refusals += last_refusal == FURTHER_CARD;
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
  if (is_worth_it && readings_await(pages, gpu) == FRESH) return true;
  count_failure(card);
  return false;
}

static const struct pages *capped_pages(const CUuuid *uuid, int *gpu) {
  if (!(link_limits() & GW_HAS_CAP)) return NULL;
  const struct pages *pages = link_pages;
  *gpu = pages_find_gpu(pages, uuid);
  return *gpu >= 0 && estimate_cap(&pages->limits->gpus[*gpu]) ? pages : NULL;
}

bool slice_is_roomy(const struct card *card) {
  const struct pages *pages = link_pages;
  int gpu = pages ? pages_find_gpu(pages, &card->uuid) : -1;
  const struct gw_gpu_limits *limits = gpu < 0 ? NULL : &pages->limits->gpus[gpu];
  int64_t room = limits ? limits->room : 0;
  if (!room && (!limits || !estimate_cap(limits))) return true;
  if (pages->slot < 0 || !is_read(pages, gpu)) return false;
  if (pages->limits->orders[gpu][pages->slot].least) return false; /* See is_leaving. */
  struct estimate estimate = estimate_of(pages, gpu, NULL, UNASKED);
  return estimate.slice.left > NEAR_THE_CAP && (!room || room - estimate.resident > SOME_ROOM);
}

int64_t slice_card_free(const CUuuid *uuid, int64_t by_driver) {
  const struct pages *pages = link_is_up() ? link_pages : NULL;
  int gpu = pages ? pages_find_gpu(pages, uuid) : -1;
  const struct gw_gpu_limits *limits = gpu < 0 ? NULL : &pages->limits->gpus[gpu];
  if (!limits || !limits->room || !limits->attainable) return by_driver;
  struct estimate estimate = estimate_of(pages, gpu, NULL, UNASKED);
  return max_ns(limits->attainable - estimate.resident - estimate.swapped, 0);
}

int64_t slice_cap(const CUuuid *uuid) {
  int gpu;
  const struct pages *pages = capped_pages(uuid, &gpu);
  return pages ? estimate_cap(&pages->limits->gpus[gpu]) : 0;
}

bool slice_read(const CUuuid *uuid, struct slice *slice) {
  int gpu;
  const struct pages *pages = capped_pages(uuid, &gpu);
  if (!pages) return false;
  for (enum evidence evidence = link_is_up() ? UNASKED : NO_AGENT;;) {
    charges_lock();
    struct estimate estimate = estimate_of(pages, gpu, charges_card_by_uuid(uuid), evidence);
    charges_unlock(NULL);
    *slice = estimate.slice;
    if (!estimate.doubtful || evidence != UNASKED) return slice->cap > 0;
    evidence = readings_await(pages, gpu);
  }
}
