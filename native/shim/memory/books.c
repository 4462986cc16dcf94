#include "books.h"

#include <string.h>

#include "driver.h"
#include "link.h"

lock_t books_guard;
atomic_int books_cards_in_use;
static struct card cards[GW_MAX_GPUS]; /* by CUDA's own numbering */
static int card_count, shrinking_calls;

#define FOR_EACH_CARD(card)                                          \
  for (struct card *card = cards; card < cards + card_count; card++) \
    if (card->known)

struct card *books_card(CUdevice device) {
  if (!driver.complete || device < 0 || device >= GW_MAX_GPUS) return NULL;
  struct card *card = &cards[device];
  if (card->known) return card;
  CUuuid uuid;
  if (driver.cuDeviceGetUuid(&uuid, device)) return NULL;
  link_limits();
  books_lock();
  if (!card->known) {
    card->device = device;
    card->uuid = uuid;
    card->known = true;
    books_cards_in_use++;
    if (device >= card_count) card_count = device + 1;
  }
  books_unlock(card);
  return card;
}

struct card *books_current_card(void) {
  CUdevice device;
  return driver.complete && !driver.cuCtxGetDevice(&device) ? books_card(device) : NULL;
}

struct card *books_stream_card(CUstream stream) {
  CUcontext current, owner;
  if (driver.cuCtxGetCurrent(&current) || driver.cuStreamGetCtx(stream, &owner)) return NULL;
  if (owner == current) return books_current_card();
  if (driver.cuCtxPushCurrent_v2(owner)) return NULL;
  struct card *card = books_current_card();
  driver.cuCtxPopCurrent_v2(&owner);
  return card;
}

struct card *books_card_by_uuid(const CUuuid *uuid) {
  for (struct card *card = cards; card < cards + GW_MAX_GPUS; card++) {
    if (card->known && memcmp(&card->uuid, uuid, sizeof *uuid) == 0) return card;
  }
  return NULL;
}

static uint64_t next_reading(const struct card *card) {
  return card->pages ? card->pages->limits->gpus[card->slot].readings_begun + 1 : 0;
}

static void follow_pages(struct card *card) {
  const struct pages *pages = link_pages;
  if (card->pages == pages) return;
  card->slot = pages_slot(pages, &card->uuid);
  card->pages = card->slot < 0 ? NULL : pages;
  card->guess = card->let_go = 0; /* An agent has read NVML before it seats anyone. */
  card->doubt_until = next_reading(card);
}

#define POST(field) atomic_store_explicit(&seat->field, card->field, memory_order_release)

void books_post(struct card *card) {
  follow_pages(card);
  if (!card->pages || card->pages->seat < 0) return;
  struct gw_seat *seat = &card->pages->ledger->seats[card->slot][card->pages->seat];
  card->shrinkable = shrinking_calls ? card->pooled + card->graphed : 0;
  /* Memory that moves between two words is, for an instant, in both and never in neither. A reader
   * takes `pending` first for the same reason. */
  if (card->pending > seat->pending) POST(pending);
  POST(guess_until);
  POST(guess);
  POST(doubt_until);
  POST(settled);
  POST(managed);
  POST(shrinkable);
  POST(pending);
  POST(raised);
  POST(lowered);
}

void books_reserve(const struct claim *claim) {
  if (claim->managed) {
    claim->card->managed += claim->bytes;
  } else {
    claim->card->pending += claim->bytes;
    claim->card->raised += (uint64_t)claim->bytes;
  }
}

void books_release(const struct claim *claim) {
  *(claim->managed ? &claim->card->managed : &claim->card->pending) -= claim->bytes;
}

void books_adjust(struct card *card, int64_t bytes, bool managed) {
  *(managed ? &card->managed : &card->settled) += bytes;
}

struct claim books_reopen(struct card *card, int64_t bytes, bool managed) {
  if (!managed) {
    card->settled -= bytes;
    card->pending += bytes;
    card->lowered += (uint64_t)bytes;
  }
  return (struct claim){card, bytes, managed};
}

void books_doubt(struct card *card, int64_t guess) {
  follow_pages(card);
  const struct pages *pages = card->pages;
  card->doubt_until = next_reading(card);
  if (!guess) return;
  if (pages && pages->seat >= 0 &&
      pages->limits->overhead[card->slot][pages->seat].reading >= card->guess_until) {
    card->guess = card->let_go = 0;
  }
  card->guess = clamp_ns(card->guess + guess, 0, MOST_BYTES);
  card->guess_until = card->doubt_until;
}

void books_let_go(const struct claim *claim) {
  books_release(claim);
  if (claim->managed) return;
  books_doubt(claim->card, claim->bytes);
  claim->card->let_go += claim->bytes;
  if (!link_is_up()) books_assume_gone(claim->card);
}

void books_assume_gone(struct card *card) {
  card->guess = max_ns(card->guess - card->let_go, 0);
  card->let_go = 0;
}

void books_doubt_all(void) {
  books_lock();
  FOR_EACH_CARD(card) {
    books_doubt(card, 0);
    books_post(card);
  }
  books_unlock(NULL);
}

void books_begin_shrinking(void) {
  shrinking_calls++;
  FOR_EACH_CARD(card) {
    card->lowered += (uint64_t)(card->pooled + card->graphed);
    books_post(card);
  }
}

void books_end_shrinking(void) {
  shrinking_calls--;
  FOR_EACH_CARD(card) books_post(card);
}

void books_forget_all(void) {
  memset(cards, 0, sizeof cards);
  books_cards_in_use = card_count = shrinking_calls = 0;
  lock_drop(&books_guard);
}
