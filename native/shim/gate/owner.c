#include "owner.h"

#include <unistd.h>

#include "timing.h"

/* The high half of our streams' `owner`. A pid would not do: a tenant can span PID namespaces. */
static _Atomic uint32_t identity;

static uint64_t owner_word(const struct pages *pages) {
  uint32_t none = 0;
  atomic_compare_exchange_strong(&identity, &none,
                                 ((uint32_t)now_ns() ^ (uint32_t)getpid() << 10) | 1);
  return (uint64_t)identity << 32 | (uint32_t)(pages->slot + 1);
}

struct gw_stream *owner_claim(const struct pages *pages, struct gw_gate *gate) {
  uint64_t ours = owner_word(pages);
  for (uint32_t index = 0; index < GW_STREAMS; index++) {
    struct gw_stream *stream = &gate->streams[index];
    uint64_t nobody = 0;
    if (!atomic_compare_exchange_strong(&stream->owner, &nobody, ours)) continue;
    stream->done = stream->passed = stream->ended = stream->begun;
    stream->begun_ns = stream->launched_ns;
    uint32_t used = gate->streams_used;
    while (used <= index && !atomic_compare_exchange_weak(&gate->streams_used, &used, index + 1));
    return stream;
  }
  return NULL;
}

bool owner_has(const struct gw_stream *stream) { return stream->owner >> 32 == identity; }

void owner_release(struct gw_stream *stream) {
  uint64_t owner = stream->owner;
  if (owner >> 32 == identity) atomic_compare_exchange_strong(&stream->owner, &owner, 0);
}

void owner_take_slot(const struct pages *pages) {
  uint64_t ours = owner_word(pages);
  for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) {
    if (!(pages->counters->gates_used >> gpu & 1)) continue;
    struct gw_stream *streams = pages->counters->gates[gpu].streams;
    for (struct gw_stream *stream = streams; stream < streams + GW_STREAMS; stream++) {
      uint64_t owner = stream->owner;
      bool is_ours = owner >> 32 == identity;
      if (is_ours || (uint32_t)owner == (uint32_t)ours) {
        atomic_compare_exchange_strong(&stream->owner, &owner, is_ours ? ours : 0);
      }
    }
  }
}

void owner_forget(void) { identity = 0; }
