/* A card's records: who used its time, and what NVML's sampler saw. */
#include <time.h>

#include "server.h"

enum { SAMPLE_PERIOD_NS = 200000000 };

Card cards[MAX_UNITS];
Card *units[MAX_UNITS];
int card_count, unit_count;

void card_add(CardMemory memory, uint64_t context_bytes, double speed, bool has_gpm, bool has_mig) {
  /* A context's cost grows with the threads that it keeps stacks for. An H200 gives the scale. */
  uint64_t multiprocessors = MAX(1, context_bytes * 132 / (518 << 20));
  card_open(&cards[card_count++],
            (Card){.mig.supported = has_mig && memory.total >> 20 >= MIG_CARD_MIB,
                   .speed = speed,
                   .memory = memory,
                   .context_bytes = context_bytes,
                   .multiprocessors = multiprocessors,
                   .has_gpm = has_gpm});
}

void card_set_sample_period(Card *card, uint64_t period_ns) {
  card->sample_period_ns = period_ns;
  card->next_sample_ns = monotonic_ns() + period_ns;
  card->busy_in_period_ns = 0;
}

void card_open(Card *place, Card unit) {
  *place = unit;
  card_set_sample_period(place, SAMPLE_PERIOD_NS);
  units[unit_count++] = place;
}

void card_close(Card *unit) {
  int i = 0;
  while (units[i] != unit) i++;
  units[i] = units[--unit_count];
  unit->parent = NULL;
}

Card *card_at(int index) {
  bool exists = is_instance(index) ? cards[index].parent != NULL : index >= 0 && index < card_count;
  return exists ? &cards[index] : NULL;
}

bool card_covers(const Card *card, const Card *unit) {
  return unit == card || unit->parent == card;
}

const Instance *card_instance(const Card *unit) {
  return &unit->parent->mig.instances[row_of((int)(unit - cards))];
}

bool card_shares_memory(const Card *unit, const Card *other) {
  return unit->parent && unit->parent == other->parent &&
         card_instance(unit)->start == card_instance(other)->start;
}

const CardFaults *card_faults(const Card *unit) {
  return unit->parent ? &unit->parent->faults : &unit->faults;
}

Account *card_account(Card *card, uint32_t pid) {
  if (card->parent) card = card->parent;
  for (Account *account = card->accounts; account; account = account->next) {
    if (account->pid == pid) return account;
  }
  Account *account = allocate_or_exit(sizeof *account);
  *account = (Account){.next = card->accounts, .pid = pid};
  return card->accounts = account;
}

static uint64_t wall_us_at(uint64_t instant_ns) {
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  uint64_t wall_ns = (uint64_t)wall.tv_sec * 1000000000 + (uint64_t)wall.tv_nsec;
  return (wall_ns - (monotonic_ns() - instant_ns)) / 1000;
}

/* As on hardware: the whole card's busy figure goes to whoever is resident at this instant. */
static void take_sample(Card *card) {
  const CardFaults *faults = &card->faults;
  Sample sample = {
      .wall_us = wall_us_at(card->next_sample_ns) + (uint64_t)card->stamp_shift_us,
      .percent = MIN(card->busy_in_period_ns * 100 / card->sample_period_ns, 100),
  };
  if (card->resident) {
    sample.pid = card->resident->client->pid;
  } else if (faults->invented_count) {
    sample.pid = faults->invented[card->sample_count % faults->invented_count].pid;
  }
  size_t row = card->sample_count++ % SAMPLE_HISTORY;
  card->history[row].sample = sample;
  card->history[row].has_pid = card->resident || faults->invented_count;
  card->busy_in_period_ns = 0;
  card->next_sample_ns += card->sample_period_ns;
}

/* The card's state does not change within the interval. */
void card_elapse(Card *card, uint64_t from_ns, uint64_t to_ns) {
  if (card->busy && from_ns >= card->switch_end_ns) {
    card->resident->account->work_ns += to_ns - from_ns;
    (card->parent ? card->parent : card)->counters.busy_ns += to_ns - from_ns;
  }
  card->counters.elapsed_ns += to_ns - from_ns;
  while (from_ns < to_ns) {
    uint64_t until_ns = MIN(to_ns, card->next_sample_ns);
    if (card->busy) card->busy_in_period_ns += until_ns - from_ns;
    if (until_ns == card->next_sample_ns) take_sample(card);
    from_ns = until_ns;
  }
}
