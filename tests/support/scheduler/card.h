/* A card on a virtual clock. It is linked with one of two ways of working its tenants' gates. */
#ifndef TESTS_CARD_H
#define TESTS_CARD_H

#include "policy.h"

enum { MOST_TENANTS = 32 };
enum kind { GATED, GROUP, PAUSED, SCRIBBLER };

/* A line of input, in order. virtual_card.py says what each field means. */
struct tenant {
  double reservation, limit, weight;
  int64_t priority, quantum, burst, group, kind;
  int64_t batch, period, batches, start, stop, runs_ahead, gap;

  uint32_t queued, started; /* how many batches ever */
  int64_t left;             /* of the batch that is on the card */
  int64_t used;
  int64_t next_arrival, waits_since, longest_wait;
  bool in_gap;
};

static inline bool has_work(const struct tenant *t) { return t->left || t->queued != t->started; }

static inline struct entity terms_of(const struct tenant *t) {
  return (struct entity){.reservation = t->reservation,
                         .limit = t->limit,
                         .weight = t->weight,
                         .priority = (int)t->priority,
                         .quantum = t->quantum,
                         .burst = t->burst};
}

void gates_start(const struct tenant *tenants, int count, unsigned seed, int64_t now);

/* Called whenever anything happens on the card. Returns when it must be called again. */
int64_t gates_work(const struct tenant *tenants, int count, int64_t now);

bool gates_is_open(int index, int64_t now);

#endif
