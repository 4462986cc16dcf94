/* The policy alone, told the exact truth as soon as it changes. */
#include <assert.h>
#include <math.h>

#include "card.h"

#define SHORTEST_STEP (50 * MICROSECOND)

static struct entity entities[MOST_TENANTS], *pointers[MOST_TENANTS];
static int64_t charged[MOST_TENANTS], stepped_at, due;

void gates_start(const struct tenant *tenants, int count, unsigned seed, int64_t now) {
  (void)seed;
  for (int i = 0; i < count; i++) {
    *(pointers[i] = &entities[i]) = terms_of(&tenants[i]);
    entities[i].is_group = tenants[i].kind == GROUP;
    entities[i].group = tenants[i].group < 0 ? NULL : &entities[tenants[i].group];
  }
  stepped_at = due = now;
}

static enum want want_of(const struct tenant *t) {
  return !has_work(t) ? WANT_NOTHING : t->runs_ahead ? WANT_READY : WANT_STALLED;
}

static void step(const struct tenant *tenants, int count, int64_t now) {
  for (int i = 0; i < count; i++) {
    entities[i].used = tenants[i].used - charged[i];
    charged[i] = tenants[i].used;
  }
  due = now + max_ns(policy_step(pointers, count, now - stepped_at), SHORTEST_STEP);
  stepped_at = now;
  for (const struct entity *e = entities; e < entities + count; e++) {
    assert(isfinite(e->credit + e->starved + e->owed + e->vtime));
  }
}

int64_t gates_work(const struct tenant *tenants, int count, int64_t now) {
  bool changed = false;
  for (int i = 0; i < count; i++) {
    const struct tenant *t = &tenants[i];
    if (t->kind == GROUP) continue;
    changed |= entities[i].want != want_of(t) || entities[i].running != (t->left > 0);
  }
  if (!changed && now < due) return due;
  for (int i = 0; i < count; i++) {
    entities[i].want = want_of(&tenants[i]);
    entities[i].running = tenants[i].left > 0;
  }
  step(tenants, count, now);
  /* Whoever this lets go starts at once, which needs no second step. */
  for (int i = 0; i < count; i++) {
    entities[i].running |= entities[i].open && has_work(&tenants[i]);
  }
  return due;
}

bool gates_is_open(int index, int64_t now) {
  (void)now;
  return entities[index].open;
}
