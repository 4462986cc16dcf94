/* Takes the length of the run, of a tick, and a seed; and tenants on standard input. Writes, as
 * 64-bit integers, a row for each tick with the GPU time that each tenant has had, and then a row
 * with the longest time for which each had work and none on the card. */
#include "card.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define BOOTED (1000 * SECOND)
enum { QUEUE_DEPTH = 16 };

static struct tenant tenants[MOST_TENANTS];
static int count;

#define FOR_EACH(t) for (struct tenant *t = tenants; t < tenants + count; t++)

static bool read_tenant(struct tenant *t) {
  if (scanf("%lf %lf %lf", &t->reservation, &t->limit, &t->weight) != 3) return false;
  int64_t *fields[] = {&t->priority, &t->quantum, &t->burst, &t->group, &t->kind,       &t->batch,
                       &t->period,   &t->batches, &t->start, &t->stop,  &t->runs_ahead, &t->gap};
  for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
    if (scanf("%" SCNd64, fields[i]) != 1) abort();
  }
  t->next_arrival = t->start += BOOTED;
  t->stop += BOOTED;
  return true;
}

/* Returns when the host next does something by the clock. */
static int64_t queue_work(struct tenant *t, int64_t now) {
  if (t->kind == GROUP || t->kind == SCRIBBLER || now >= t->stop) return INT64_MAX;
  if (now < t->next_arrival) return t->next_arrival;
  if (t->gap) {
    if (t->left || has_work(t)) return INT64_MAX;
    t->in_gap = !t->in_gap;
    if (t->in_gap) return t->next_arrival = now + t->gap;
    t->queued++;
    return INT64_MAX;
  }
  if (!t->period) {
    t->queued = t->started + QUEUE_DEPTH;
    return INT64_MAX;
  }
  t->queued += (uint32_t)t->batches;
  return t->next_arrival += t->period;
}

static void pass_fences(int64_t now) {
  FOR_EACH(t) {
    if (t->left || !has_work(t)) continue;
    if (!t->waits_since) t->waits_since = now;
    t->longest_wait = max_ns(t->longest_wait, now - t->waits_since);
    if (!gates_is_open((int)(t - tenants), now)) continue;
    t->started++;
    t->left = t->batch;
    t->waits_since = 0;
  }
}

/* Batches that overlap are time-sliced evenly. Returns early if one ends. */
static int64_t run_until(int64_t now, int64_t until) {
  int runners = 0;
  FOR_EACH(t) runners += t->left > 0;
  if (!runners) return until;
  int64_t each = (until - now + runners - 1) / runners;
  FOR_EACH(t) if (t->left) each = min_ns(each, t->left);
  FOR_EACH(t) if (t->left) t->left -= each, t->used += each;
  return now + each * runners;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  int64_t now = BOOTED, end = now + atoll(argv[1]), tick = atoll(argv[2]);
  while (count < MOST_TENANTS && read_tenant(&tenants[count])) count++;
  gates_start(tenants, count, (unsigned)atoi(argv[3]), now);
  for (int64_t next_tick = now; next_tick <= end;) {
    if (now >= next_tick) {
      FOR_EACH(t) fwrite(&t->used, sizeof t->used, 1, stdout);
      next_tick += tick;
    }
    int64_t next = next_tick;
    FOR_EACH(t) next = min_ns(next, queue_work(t, now));
    pass_fences(now);
    next = min_ns(next, gates_work(tenants, count, now));
    pass_fences(now);
    if (next <= now) abort();
    now = run_until(now, next);
  }
  FOR_EACH(t) fwrite(&t->longest_wait, sizeof t->longest_wait, 1, stdout);
  return 0;
}
