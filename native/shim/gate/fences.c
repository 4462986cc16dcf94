#include "fences.h"

#include <sys/mman.h>

#include "driver.h"
#include "futex.h"
#include "keeper.h"
#include "link.h"
#include "owner.h"

static uint32_t number_of(uint32_t ticket) { return ticket >> GW_LENGTH_BITS; }

static void ring(const struct pages *pages) {
  if (pages->counters->beat & GW_STAND_IN) {
    pages->counters->rings++;
    futex_wake(&pages->counters->rings);
  } else {
    link_ring_bell();
  }
}

static void wake_scheduler(const struct context_state *state) {
  if (state->gate->asleep && atomic_exchange(&state->gate->asleep, false)) ring(state->pages);
}

/* Each context gets a mapping of its own, since a registration ends with the context that made it.
 * None is ever unmapped: the driver may still know its address. */
static bool reach_gate(struct context_state *state) {
  if (state->gate || state->unreachable) return state->gate;
  struct gw_counters *counters = state->pages->counters;
  struct gw_gate *gate = &counters->gates[state->gpu];
  void *alias = mremap(gate, 0, sizeof *gate, MREMAP_MAYMOVE);
  state->unreachable =
      alias == MAP_FAILED || !driver.cuStreamBatchMemOp_v2 ||
      DRIVER_TRY(cuMemHostRegister_v2, alias, sizeof *gate, CU_MEMHOSTREGISTER_DEVICEMAP) ||
      DRIVER_TRY(cuMemHostGetDevicePointer_v2, &state->gate_on_card, alias, 0) || !keeper_start();
  if (state->unreachable) return false;
  state->gate = gate;
  counters->gates_used |= UINT32_C(1) << state->gpu;
  ring(state->pages);
  return true;
}

static bool is_drained(const struct stream_state *stream) {
  const struct gw_stream *shown = stream->shown;
  return shown->passed == shown->begun && shown->done == shown->ended;
}

/* One that has finished all its batches, or else a new one, or else one that only lacks a mark. */
static struct stream_state *find_room(struct context_state *state) {
  struct stream_state *unmarked = NULL, *stream = state->streams;
  for (; stream < state->streams + state->stream_count; stream++) {
    if (!is_drained(stream)) continue;
    if (!stream->launches) return stream;
    unmarked = stream;
  }
  if (state->stream_count < MOST_STREAMS &&
      (stream->shown = owner_claim(state->pages, state->gate))) {
    state->stream_count++;
    return stream;
  }
  if (unmarked) unmarked->shown->done = unmarked->shown->ended = unmarked->shown->begun;
  return unmarked;
}

static enum side side_of(CUstream handle) {
  if (handle == CU_STREAM_LEGACY) return LEGACY;
  unsigned flags = 0;
  DRIVER_TRY(cuStreamGetFlags, handle, &flags);
  return flags & CU_STREAM_NON_BLOCKING ? NON_BLOCKING : BLOCKING;
}

void fences_change_sides(struct context_state *state, CUstream handle) {
  const struct stream_state *known = fences_find(state, handle);
  enum side side = known ? known->side : side_of(handle);
  if (side == NON_BLOCKING || side == state->side) return;
  for (int i = 0; i < state->stream_count; i++) {
    struct stream_state *other = &state->streams[i];
    CUstream theirs = other->handle;
    if (!theirs || !other->launches || other->side != state->side || !other->side) continue;
    /* Another thread's default stream has no handle by which we could reach it. */
    if (fences_find(state, theirs) == other && !driver_is_capturing(theirs)) {
      fences_end_batch(state, other);
    }
  }
  state->side = side;
}

struct stream_state *fences_open(struct context_state *state, CUstream handle) {
  if (!reach_gate(state)) return NULL;
  /* We were taken for dead, as when the program closes every descriptor. */
  for (int i = state->stream_count - 1; i >= 0; i--) {
    if (!owner_has(state->streams[i].shown))
      state->streams[i] = state->streams[--state->stream_count];
  }
  struct stream_state *stream = fences_find(state, handle);
  if (stream || !(stream = find_room(state))) return stream;
  stream->handle = handle;
  stream->side = side_of(handle);
  stream->thread = pthread_self();
  stream->launches = 0;
  stream->overdue = false;
  stream->placed = (struct placed){0};
  return stream;
}

static CUstreamBatchMemOpParams operation(const struct context_state *state, int kind,
                                          const _Atomic uint32_t *word, uint32_t value,
                                          unsigned flags) {
  CUdeviceptr address = state->gate_on_card + (size_t)((const char *)word - (char *)state->gate);
  return (CUstreamBatchMemOpParams){.waitValue = {kind, address, value, flags, 0}};
}

bool fences_begin_batch(struct context_state *state, struct stream_state *stream, int64_t least) {
  struct gw_stream *shown = stream->shown;
  uint32_t before = shown->begun, number = number_of(before) + 1;
  uint32_t ticket =
      number << GW_LENGTH_BITS | (uint32_t)(63 - __builtin_clzll((uint64_t)least | 1));
  CUstreamBatchMemOpParams fence[] = {
      operation(state, CU_STREAM_MEM_OP_WAIT_VALUE_32, &state->gate->shut, 0,
                CU_STREAM_WAIT_VALUE_EQ),
      operation(state, CU_STREAM_MEM_OP_WRITE_VALUE_32, &shown->passed, ticket, 0)};
  shown->begun_ns = shown->launched_ns;
  shown->begun = ticket;
  if (driver.cuStreamBatchMemOp_v2(stream->handle, 2, fence, 0)) {
    shown->begun = before;
    context_check_for_fault(state);
    return false;
  }
  stream->entries_before[number % QUEUED_BATCHES] = stream->entries++;
  stream->expected = 0;
  return true;
}

void fences_end_batch(struct context_state *state, struct stream_state *stream) {
  if (!stream->launches) return;
  struct gw_stream *shown = stream->shown;
  uint32_t ticket = shown->begun;
  CUstreamBatchMemOpParams mark =
      operation(state, CU_STREAM_MEM_OP_WRITE_VALUE_32, &shown->done, ticket, 0);
  if (driver.cuStreamBatchMemOp_v2(stream->handle, 1, &mark, 0)) {
    context_check_for_fault(state);
    return;
  }
  shown->ended = ticket;
  stream->launches = 0;
  stream->entries++;
  wake_scheduler(state);
}

void fences_add(struct context_state *state, struct stream_state *stream, int64_t expected) {
  stream->launches++;
  stream->entries++;
  stream->expected += expected;
  stream->thread = pthread_self();
  _Atomic uint64_t *launched = &stream->shown->launched_ns;
  atomic_store_explicit(launched, *launched + (uint64_t)expected, memory_order_release);
  wake_scheduler(state);
}

uint32_t fences_ahead(const struct stream_state *stream) {
  return (number_of(stream->shown->begun) - number_of(stream->shown->passed)) % QUEUED_BATCHES;
}

uint32_t fences_up_to(const struct stream_state *stream, uint32_t ticket) {
  uint32_t count =
      (number_of(ticket) - number_of(stream->shown->passed)) & UINT32_MAX >> GW_LENGTH_BITS;
  return count <= fences_ahead(stream) ? count : 0;
}

int fences_queued(const struct stream_state *stream) {
  uint32_t done = stream->shown->done, passed = stream->shown->passed;
  if (done == stream->shown->begun) return 0;
  uint32_t oldest = number_of(passed) + (done == passed);
  return (uint16_t)(stream->entries - stream->entries_before[oldest % QUEUED_BATCHES]);
}
