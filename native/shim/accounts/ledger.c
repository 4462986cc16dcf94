#include "ledger.h"

#include "link.h"

static int64_t sane(int64_t bytes) { return clamp_ns(bytes, 0, MOST_BYTES); }

static int accounts_used(const struct gw_ledger *ledger) {
  return (int)clamp_ns((int64_t)ledger->accounts_used, 0, GW_PROCESS_SLOTS);
}

/* The process's own word, without its overhead. `held` comes first, as it passes into the guess. */
static int64_t posted(const struct gw_account *account, uint64_t reading) {
  int64_t bytes = sane(account->held);
  if (reading < account->guess_until) bytes += sane(account->guess);
  return bytes + sane(sane(account->managed) - sane(account->granted));
}

/* Only an agent would tell of a return from a checkpoint, or clear a dead process's account. */
static bool is_gone(const struct pages *pages, int gpu, int number, enum evidence evidence) {
  if (number == pages->account) return false;
  if (evidence == NO_AGENT) return pages_account_is_vacant(pages, number);
  return pages->ledger->accounts[gpu][number].overhead.off_card && link_is_up();
}

int64_t ledger_others(const struct pages *pages, int gpu, enum evidence evidence, bool *doubtful) {
  const struct gw_ledger *ledger = pages->ledger;
  int64_t bytes = 0;
  for (int number = 0, count = accounts_used(ledger); number < count; number++) {
    const struct gw_account *account = &ledger->accounts[gpu][number];
    int64_t tenant = account->tenant;
    if (!tenant || tenant == pages->limits->made_at || is_gone(pages, gpu, number, evidence))
      continue;
    uint64_t reading = account->overhead.reading;
    bytes += posted(account, reading) + sane(account->overhead.bytes);
    *doubtful |= reading < account->doubt_until;
  }
  *doubtful |= !ledger->is_read[gpu];
  return bytes + sane(ledger->unposted[gpu]);
}

enum presence { ABSENT, CLAIMED, ADMITTED };

/* A call that is under way admits nobody else, since it may yet be withdrawn. */
static enum presence presence_on(const struct pages *pages, int gpu, enum evidence evidence) {
  const struct gw_ledger *ledger = pages->ledger;
  enum presence presence = ledger->unposted[gpu] ? CLAIMED : ABSENT;
  for (int number = 0, count = accounts_used(ledger); number < count; number++) {
    const struct gw_account *account = &ledger->accounts[gpu][number];
    bool claims = posted(account, account->overhead.reading), is_present = account->present;
    if (!(claims || is_present) || is_gone(pages, gpu, number, evidence)) continue;
    if (is_present) return ADMITTED;
    presence = CLAIMED;
  }
  return presence;
}

uint32_t ledger_cards_in_the_way(const struct card *card, enum evidence evidence) {
  const struct pages *pages = card->pages;
  uint64_t refused = pages->limits->gpus_refused;
  if (!refused || !pages->ledger || charges_is_present(card)) return 0;
  uint32_t cards = 0;
  for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) {
    enum presence presence = presence_on(pages, gpu, evidence);
    if (gpu == card->gpu && presence == ADMITTED) return 0;
    if (gpu == card->gpu || presence != ABSENT) cards |= UINT32_C(1) << gpu;
  }
  return (uint64_t)__builtin_popcount(cards) < refused ? 0 : cards;
}
