#include "meter.h"

#include "policy.h"

/* An open fence is passed within microseconds, unless a copy or another stream is in the way. */
#define BLOCKED_AFTER MILLISECOND
/* A batch may hold one launch over its length, and be time-sliced against someone else's. */
enum { LATE_AFTER_BATCHES = 4 };

static uint32_t streams_used(const struct gw_gate *gate) {
  uint32_t used = gate->streams_used;
  return used < GW_STREAMS ? used : GW_STREAMS;
}

static int64_t least_length(uint32_t ticket) {
  return INT64_C(1) << min_ns(ticket % (1 << GW_LENGTH_BITS), 40);
}

static bool is_late(uint32_t ticket, int64_t age, const struct gw_gate *gate) {
  int64_t batch = gate->batch_ns;
  return age > 2 * least_length(ticket) + LATE_AFTER_BATCHES * batch + TIME_SLICE;
}

static int64_t batches_between(uint32_t older, uint32_t newer) {
  return ((newer >> GW_LENGTH_BITS) - (older >> GW_LENGTH_BITS)) & UINT32_MAX >> GW_LENGTH_BITS;
}

static int64_t charge_open_batch(struct stream_meter *last, uint64_t begun_ns, int64_t elapsed,
                                 double scale) {
  double pending = (double)(int64_t)(last->launched - last->charged) * scale;
  int64_t work = pending <= 0 ? 0 : pending < (double)elapsed ? (int64_t)pending : elapsed;
  last->charged = work < elapsed ? last->launched : last->charged + (uint64_t)(work / scale);
  if ((int64_t)(begun_ns - last->charged) > 0) last->charged = begun_ns; /* Those are done. */
  return work;
}

struct reading meter_read(struct meter *meter, const struct gw_gate *gate, int64_t elapsed,
                          double scale, bool way_was_clear, int runners) {
  struct reading reading = {0};
  int64_t own_time = elapsed / max_ns(runners + meter->processes - 1, 1);
  uint64_t last_owner = 0;
  meter->processes = 0;
  for (uint32_t i = 0, used = streams_used(gate); i < used; i++) {
    const struct gw_stream *stream = &gate->streams[i];
    struct stream_meter *last = &meter->streams[i];
    if (!stream->owner) continue;
    /* In this order, so that no word is seen ahead of one that is written before it. */
    uint32_t done = stream->done, passed = stream->passed;
    uint32_t ended = stream->ended, begun = stream->begun;
    uint64_t begun_ns = stream->begun_ns, launched = stream->launched_ns;
    bool in_batch = passed != done, is_newest = passed == begun, is_open = ended != begun;

    if (!last->known) last->charged = last->caught_up = begun_ns;
    bool moved = passed != last->passed || in_batch != last->in_batch;
    uint8_t *moves = &meter->moves_while_shut[i];
    *moves = meter->gate_was_open ? 0 : (uint8_t)min_ns(*moves + (passed != last->passed), 2);
    reading.trespasses |= *moves == 2 && passed != last->passed; /* One may have been under way. */
    reading.launching |= launched != last->launched;
    *last = (struct stream_meter){passed,
                                  moved ? 0 : last->age,
                                  in_batch,
                                  true,
                                  launched,
                                  last->charged,
                                  is_newest ? launched : last->caught_up};
    reading.queued = max_ns(reading.queued, batches_between(passed, begun));
    double backlog = (double)(launched - last->caught_up) * scale;
    reading.backlog += backlog < SECOND ? (int64_t)backlog : SECOND;
    if (in_batch && is_newest && is_open) {
      last->age = 0;
      reading.sparse = max_ns(reading.sparse, charge_open_batch(last, begun_ns, elapsed, scale));
      continue;
    }
    last->charged = is_open ? begun_ns : launched;
    reading.host_waits |= stream->awaited == begun && (in_batch || !is_newest);
    if (in_batch) {
      uint64_t owner = stream->owner;
      meter->processes += owner != last_owner;
      last_owner = owner;
      last->age += moved ? 0 : own_time;
      reading.running = true;
      reading.running_for = max_ns(reading.running_for, last->age);
      reading.is_long |= max_ns(last->age, least_length(passed)) > TIME_SLICE;
      reading.late |= is_late(passed, last->age, gate);
    } else if (!is_newest) {
      last->age += way_was_clear && !moved ? elapsed : 0;
      *(last->age > BLOCKED_AFTER ? &reading.blocked : &reading.waiting) = true;
    }
  }
  return reading;
}

bool meter_drop_dead(struct gw_gate *gate, is_dead_function is_dead, const void *tenant) {
  uint64_t alive = 0;
  bool left_fences = false;
  for (uint32_t i = 0, used = streams_used(gate); i < used; i++) {
    struct gw_stream *stream = &gate->streams[i];
    uint64_t owner = stream->owner;
    uint32_t slot = (uint32_t)owner - 1;
    if (slot >= GW_PROCESS_SLOTS || owner == alive) continue;
    if (is_dead(tenant, (int)slot)) {
      left_fences |= stream->passed != stream->begun;
      atomic_compare_exchange_strong(&stream->owner, &owner, 0);
    } else {
      alive = owner;
    }
  }
  return left_fences;
}
