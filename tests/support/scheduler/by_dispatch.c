/* The scheduler's whole pass, which learns of the card only from gate pages and at its own pace. */
#include <stdlib.h>
#include <string.h>

#include "card.h"
#include "dispatch.h"

static struct gw_gate *gates[MOST_TENANTS];
static struct contender contenders[MOST_TENANTS];
static struct group groups[MOST_TENANTS];
static struct entity *pointers[MOST_TENANTS];
static struct kin kin[MOST_TENANTS], node;
static struct card card;
static int64_t due, next_beat, runs_until[MOST_TENANTS];
static unsigned seed;

void gates_start(const struct tenant *tenants, int count, unsigned first_seed, int64_t now) {
  int members = 0, group_count = 0;
  for (int i = 0; i < count; i++) {
    if (tenants[i].kind == GROUP) continue;
    /* One at a time from the heap, so that a sanitizer sees a read past its end. */
    gates[i] = tenants[i].kind == PAUSED ? NULL : calloc(1, sizeof *gates[i]);
    contenders[i] = (struct contender){.entity = terms_of(&tenants[i]),
                                       .quantum = tenants[i].quantum,
                                       .dense_scale = 1,
                                       .sparse_scale = 1,
                                       .gate = gates[i],
                                       .kin = &kin[i],
                                       .node = &node,
                                       .looked_at = now};
    if (tenants[i].group >= 0) contenders[i].entity.group = &groups[tenants[i].group].entity;
    pointers[members++] = &contenders[i].entity;
  }
  for (int i = 0; i < count; i++) {
    if (tenants[i].kind != GROUP) continue;
    groups[i] = (struct group){.entity = terms_of(&tenants[i]), .quantum = tenants[i].quantum};
    groups[i].entity.is_group = true;
    pointers[members + group_count++] = &groups[i].entity;
  }
  card = (struct card){.contenders = pointers,
                       .count = members,
                       .group_count = group_count,
                       .stepped_at = now,
                       .seed = seed = first_seed};
  due = next_beat = now;
}

static uint32_t ticket(const struct tenant *t, uint32_t number) {
  uint32_t logarithm = (uint32_t)(63 - __builtin_clzll((uint64_t)t->batch));
  return number ? number << GW_LENGTH_BITS | logarithm : 0;
}

/* What a shim and the card would have written by now. */
static void show(const struct tenant *t, struct gw_gate *gate) {
  struct gw_stream *stream = gate->streams;
  if (stream->begun != ticket(t, t->queued)) gate->asleep = false;
  gate->streams_used = 1;
  stream->owner = 1;
  stream->begun = stream->ended = ticket(t, t->queued);
  stream->passed = ticket(t, t->started);
  stream->done = ticket(t, t->started - (t->left > 0));
  stream->launched_ns = t->queued * (uint64_t)t->batch;
  stream->begun_ns = stream->launched_ns - (t->queued ? (uint64_t)t->batch : 0);
}

/* Edge values make words agree, as they must for a stream to look like anything but running. */
static uint32_t garbage(void) {
  static const uint32_t edges[] = {0, 0, 0, 1, 1, 63, 64, INT32_MAX, 0x80000000, UINT32_MAX};
  unsigned choice = (unsigned)rand_r(&seed) % 12;
  return choice < 10 ? edges[choice] : (uint32_t)rand_r(&seed) << 16 ^ (uint32_t)rand_r(&seed);
}

/* `batches` words in each pass, among the first `batch` of the page. */
static void scribble(const struct tenant *t, struct gw_gate *gate) {
  size_t words = (size_t)min_ns(t->batch, sizeof *gate / sizeof(uint32_t));
  for (int i = 0; i < t->batches; i++) {
    uint32_t word = garbage();
    memcpy((char *)gate + (size_t)rand_r(&seed) % words * sizeof word, &word, sizeof word);
  }
}

static bool is_dead(const void *tenant, int slot) {
  (void)tenant;
  if (slot < 0 || slot >= GW_PROCESS_SLOTS) abort();
  return slot != 0;
}

int64_t gates_work(const struct tenant *tenants, int count, int64_t now) {
  if (now >= next_beat) {
    for (int i = 0; i < count; i++) dispatch_drop_dead(&contenders[i], is_dead, NULL, now);
    due = now;
    next_beat = now + HEARTBEAT;
  }
  for (int i = 0; i < count; i++) {
    if (tenants[i].kind == GATED) show(&tenants[i], gates[i]);
    if (tenants[i].kind == SCRIBBLER && now >= due) scribble(&tenants[i], gates[i]);
    if (gates[i] && dispatch_wake(&contenders[i], now)) due = now;
  }
  if (now >= due) due = dispatch(&card, now);
  for (int i = 0; i < count; i++) {
    if (contenders[i].given) runs_until[i] = max_ns(runs_until[i], now) + contenders[i].given;
    contenders[i].given = 0;
  }
  return min_ns(due, next_beat);
}

bool gates_is_open(int index, int64_t now) {
  return gates[index] ? !gates[index]->shut : now < runs_until[index];
}
