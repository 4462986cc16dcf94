#include "charges.h"

#include <string.h>

#include "driver.h"
#include "link.h"

lock_t charges_guard;
atomic_int charges_cards_in_use;
struct card charges_cards[GW_MAX_GPUS];
atomic_int charges_card_count;
struct swapping charges_swapping;
static int shrinking_calls;

struct card *charges_card(CUdevice device) {
  if (!driver.complete || device < 0 || device >= GW_MAX_GPUS) return NULL;
  struct card *card = &charges_cards[device];
  if (card->known) return card;
  CUuuid uuid;
  if (driver.cuDeviceGetUuid(&uuid, device)) return NULL;
  link_limits();
  charges_lock();
  if (!card->known) {
    card->device = device;
    card->uuid = uuid;
    card->known = true;
    charges_cards_in_use++;
    if (device >= charges_card_count) charges_card_count = device + 1;
  }
  charges_unlock(card);
  return card;
}

struct card *charges_current_card(void) {
  CUdevice device;
  return driver.complete && !driver.cuCtxGetDevice(&device) ? charges_card(device) : NULL;
}

struct card *charges_stream_card(CUstream stream) {
  CUcontext current, owner;
  if (driver.cuCtxGetCurrent(&current) || driver.cuStreamGetCtx(stream, &owner)) return NULL;
  if (owner == current) return charges_current_card();
  if (driver.cuCtxPushCurrent_v2(owner)) return NULL;
  struct card *card = charges_current_card();
  driver.cuCtxPopCurrent_v2(&owner);
  return card;
}

struct card *charges_card_by_uuid(const CUuuid *uuid) {
  FOR_EACH_CARD(card) {
    if (memcmp(&card->uuid, uuid, sizeof *uuid) == 0) return card;
  }
  return NULL;
}

static uint64_t next_reading(const struct card *card) {
  return card->pages ? card->pages->limits->gpus[card->gpu].readings_begun + 1 : 0;
}

static void follow_pages(struct card *card) {
  const struct pages *pages = link_pages;
  if (card->pages == pages) return;
  card->gpu = pages_find_gpu(pages, &card->uuid);
  card->pages = card->gpu < 0 ? NULL : pages;
  card->guess = card->let_go = 0; /* An agent has read NVML before it gives out any process slot. */
  card->doubt_until = next_reading(card);
}

#define POST_AS(field, value) atomic_store_explicit(&slot->field, value, memory_order_release)
#define POST(field) POST_AS(field, card->field)

static void post_swap(struct gw_swap_slot *slot, const struct card *card) {
  const struct swapping *process = &charges_swapping;
  POST(swapped);
  POST(returning);
  POST(movable);
  POST(leaving);
  POST(host);
  POST_AS(uses, process->uses);
  POST_AS(stopped, process->stopped);
  POST_AS(waking, process->waking);
  POST_AS(obstacle, process->obstacle);
  POST_AS(wake_ns, process->wake_ns);
  POST_AS(wakes, process->wakes);
}

static void post_account(struct gw_account *slot, const struct card *card) {
  POST_AS(tenant, card->pages->limits->made_at);
  POST(guess_until);
  POST(guess);
  POST(doubt_until);
  POST_AS(present, charges_is_present(card));
  POST(managed);
  POST_AS(held, card->pending + card->settled - card->returning);
}

void charges_post(struct card *card) {
  follow_pages(card);
  if (!card->pages || card->pages->slot < 0) return;
  struct gw_process_slot *slot = &card->pages->counters->slots[card->gpu][card->pages->slot];
  card->shrinkable = card->leaving + (shrinking_calls ? card->pooled + card->graphed : 0);
  /* Memory that moves between two words is, for an instant, in both and never in neither. A reader
   * takes `pending` first for the same reason. */
  if (card->pending > slot->pending) POST(pending);
  if (card->swapped > slot->swap.swapped) POST_AS(swap.swapped, card->swapped);
  POST(guess_until);
  POST(guess);
  POST(doubt_until);
  POST_AS(settled, card->settled - card->swapped);
  POST(managed);
  POST(contexts);
  POST(shrinkable);
  POST(pending);
  POST(wanted);
  POST(raised);
  POST(lowered);
  if (charges_swapping.in_use) post_swap(&slot->swap, card);
  struct gw_ledger *ledger = card->pages->ledger;
  if (ledger) post_account(&ledger->accounts[card->gpu][card->pages->account], card);
}

void charges_unlock_all(void) {
  FOR_EACH_CARD(card) charges_post(card);
  charges_unlock(NULL);
}

void charges_reserve(const struct pending_allocation *pending) {
  if (pending->managed) {
    pending->card->managed += pending->bytes;
  } else {
    pending->card->pending += pending->bytes;
    pending->card->raised += (uint64_t)pending->bytes;
  }
}

void charges_release(const struct pending_allocation *pending) {
  *(pending->managed ? &pending->card->managed : &pending->card->pending) -= pending->bytes;
}

void charges_adjust(struct card *card, int64_t bytes, bool managed) {
  *(managed ? &card->managed : &card->settled) += bytes;
}

struct pending_allocation charges_reopen(struct card *card, int64_t bytes, bool managed) {
  if (!managed) {
    card->settled -= bytes;
    card->pending += bytes;
    card->lowered += (uint64_t)bytes;
  }
  return (struct pending_allocation){card, bytes, managed};
}

void charges_doubt(struct card *card, int64_t guess) {
  follow_pages(card);
  const struct pages *pages = card->pages;
  card->doubt_until = next_reading(card);
  if (!guess) return;
  if (pages && pages->slot >= 0 &&
      pages->limits->overhead[card->gpu][pages->slot].reading >= card->guess_until) {
    card->guess = card->let_go = 0;
  }
  card->guess = clamp_ns(card->guess + guess, 0, MOST_BYTES);
  card->guess_until = card->doubt_until;
}

void charges_let_go(const struct pending_allocation *pending) {
  charges_release(pending);
  if (pending->managed) return;
  charges_doubt(pending->card, pending->bytes);
  pending->card->let_go += pending->bytes;
  if (!link_is_up()) charges_assume_gone(pending->card);
}

void charges_assume_gone(struct card *card) {
  card->guess = max_ns(card->guess - card->let_go, 0);
  card->let_go = 0;
}

void charges_doubt_all(void) {
  charges_lock();
  FOR_EACH_CARD(card) {
    charges_doubt(card, 0);
    charges_post(card);
  }
  charges_unlock(NULL);
}

void charges_begin_shrinking(void) {
  shrinking_calls++;
  FOR_EACH_CARD(card) {
    card->lowered += (uint64_t)(card->pooled + card->graphed);
    charges_post(card);
  }
}

void charges_end_shrinking(void) {
  shrinking_calls--;
  FOR_EACH_CARD(card) charges_post(card);
}

void charges_forget_all(void) {
  memset(charges_cards, 0, sizeof charges_cards);
  charges_swapping = (struct swapping){0};
  charges_cards_in_use = charges_card_count = shrinking_calls = 0;
  lock_drop(&charges_guard);
}
