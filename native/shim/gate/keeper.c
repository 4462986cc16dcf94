#include "keeper.h"

#include <stdlib.h>

#include "futex.h"
#include "link.h"
#include "lock.h"
#include "owner.h"
#include "sched/dispatch.h"

/* Long enough for a busy node, and short enough that everyone runs again within 2 s. */
#define LONGEST_SILENCE (4 * HEARTBEAT)
/* With no neighbour to switch to, a turn may be of any length, and dispatch shortens it. */
#define QUANTUM SECOND
/* Each tenant's turn begins at its own point in this. It is within what the policy lets one save.
 */
#define ROUND (PATIENCE / 2)

struct stand_in {
  struct kin kin;
  struct lone_card {
    struct contender contender;
    struct entity *entity;
    struct card card;
  } *cards[GW_MAX_GPUS];
};

static bool is_dead(const void *pages, int slot) {
  return slot != ((const struct pages *)pages)->slot && pages_slot_is_vacant(pages, slot);
}

static struct lone_card *card_of(struct stand_in *stand_in, const struct pages *pages, int gpu,
                                 int64_t now) {
  struct lone_card *lone = stand_in->cards[gpu];
  if (lone || !(lone = stand_in->cards[gpu] = calloc(1, sizeof *lone))) return lone;
  lone->entity = &lone->contender.entity;
  lone->card = (struct card){.contenders = &lone->entity, .count = 1, .stepped_at = now};
  lone->contender.gate = &pages->counters->gates[gpu];
  lone->contender.kin = &stand_in->kin;
  lone->contender.looked_at = now;
  return lone;
}

/* Neighbours cannot see each other, and time in a batch is charged in full even if the driver
 * slices it. So that their turns do not overlap, credit comes a round's worth at a time, and not at
 * the steady rate at which the policy adds it. Returns when the next is due. */
static int64_t pay_by_round(struct lone_card *lone, uint32_t phase, int64_t now) {
  int64_t before = lone->card.stepped_at, shift = ROUND - ROUND * (phase % GW_WHOLE) / GW_WHOLE;
  int64_t into_round = (now + shift) % ROUND;
  lone->entity->credit += lone->entity->limit * (double)((before + shift) % ROUND - into_round);
  return now - into_round + ROUND;
}

/* Returns when it next needs a pass. */
static int64_t work_gate(struct stand_in *stand_in, const struct pages *pages, int gpu,
                         bool beats) {
  const struct gw_gpu_limits *limits = &pages->limits->gpus[gpu];
  uint32_t limit = limits->share ? limits->share : limits->ceiling;
  int64_t now = now_ns();
  struct lone_card *lone = limit && limits->fenced ? card_of(stand_in, pages, gpu, now) : NULL;
  if (!lone) {
    dispatch_leave_open(&pages->counters->gates[gpu]);
    return INT64_MAX;
  }
  struct contender *contender = &lone->contender;
  contender->entity.limit = (double)limit / GW_WHOLE;
  contender->entity.weight = contender->dense_scale = 1;
  contender->entity.burst = pages->limits->burst_ns;
  contender->quantum = QUANTUM;
  contender->sparse_scale = (double)max_ns(limits->sparse_scale, 1) / GW_WHOLE;
  if (beats) dispatch_drop_dead(contender, is_dead, pages, now);
  dispatch_wake(contender, now);
  int64_t next_round = pay_by_round(lone, limits->phase, now), due = dispatch(&lone->card, now);
  return contender->entity.throttled ? min_ns(due, next_round) : due;
}

static bool has_fence_ahead(const struct gw_gate *gate) {
  for (int64_t i = 0, used = min_ns(gate->streams_used, GW_STREAMS); i < used; i++) {
    const struct gw_stream *stream = &gate->streams[i];
    if (stream->owner && owner_has(stream) && stream->passed != stream->begun) return true;
  }
  return false;
}

/* Fences from before a change of pages still wait on the old ones. If this process has moved, those
 * are another tenant's, whose gates it must otherwise leave alone. */
static void open_old_gates(const struct pages *pages) {
  for (const struct pages *old = pages->older; old; old = old->older) {
    if (old->counters_file.inode == pages->counters_file.inode) continue;
    bool is_abandoned = old->counters->beat == GW_NOBODY_SCHEDULES;
    for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) {
      struct gw_gate *gate = &old->counters->gates[gpu];
      if (!(old->counters->gates_used >> gpu & 1)) continue;
      if (is_abandoned || has_fence_ahead(gate)) dispatch_leave_open(gate);
    }
  }
}

/* Until someone else writes the beat, or there are new pages. */
static void stand_in_for(const struct pages *pages, uint64_t beat) {
  struct gw_counters *counters = pages->counters;
  struct stand_in stand_in = {0};
  for (int64_t next_beat = 0; link_pages == pages && counters->beat == beat;) {
    uint32_t rings = counters->rings;
    bool beats = now_ns() >= next_beat;
    if (beats) {
      uint64_t ours = (uint64_t)now_ns() << 1 | GW_STAND_IN;
      if (!atomic_compare_exchange_strong(&counters->beat, &beat, ours)) break;
      beat = ours;
      next_beat = now_ns() + HEARTBEAT;
      open_old_gates(pages);
    }
    int64_t due = next_beat;
    for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) {
      if (counters->gates_used >> gpu & 1)
        due = min_ns(due, work_gate(&stand_in, pages, gpu, beats));
    }
    futex_wait(&counters->rings, rings, max_ns(due - now_ns(), 0));
  }
  for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) free(stand_in.cards[gpu]);
}

static void *keep(void *unused) {
  uint64_t last_beat = GW_NOBODY_SCHEDULES;
  for (int64_t heard_at = 0;;) {
    const struct pages *pages = link_pages;
    open_old_gates(pages);
    uint32_t rings = pages->counters->rings;
    uint64_t beat = pages->counters->beat;
    if (beat != last_beat) heard_at = now_ns();
    last_beat = beat;
    if (beat == GW_NOBODY_SCHEDULES || now_ns() - heard_at >= LONGEST_SILENCE) {
      stand_in_for(pages, beat);
    } else {
      futex_wait(&pages->counters->rings, rings, HEARTBEAT);
    }
  }
  return unused;
}

static lock_t starting;
static bool started;

bool keeper_start(void) {
  lock_take(&starting);
  bool is_running = started = started || link_start_thread(keep);
  lock_drop(&starting);
  return is_running;
}

void keeper_forget(void) {
  started = false;
  lock_drop(&starting);
}
