/* The contract between the agent and the shim. gpuwarden/enforce/pages.py mirrors it.
 *
 * A shim connects to GW_SOCKET_NAME and sends nothing: the agent knows it by its credentials. The
 * agent answers with one gw_welcome and two descriptors, the tenant's gw_limits (sealed against
 * writing) and its gw_ledger. The connection then stays open, to show that both are alive.
 *
 * Within a version, fields are only added, in reserved space, and zero means "as before". Anything
 * else needs a new socket name, so that one agent can serve old and new shims side by side.
 * Times are CLOCK_MONOTONIC nanoseconds. */
#ifndef GPUWARDEN_CONTRACT_H
#define GPUWARDEN_CONTRACT_H

#include <stdatomic.h>
#include <stdint.h>

#define GW_SOCKET_NAME "shim-v1.sock"
#define GW_DEFAULT_DIR "/run/gpuwarden"

enum {
  GW_MAGIC = 0x44575047, /* "GPWD" */
  GW_CONTRACT_VERSION = 1,
  GW_MAX_GPUS = 32,
  GW_WHOLE = 1000000, /* fractions are in millionths */
  GW_FRACTION_BITS = 20,
  GW_TIMELINE_WORDS = 2048,
};

/* The card is full: saved credit does not let the tenant launch outside its turn. */
#define GW_TURN_IS_STRICT (UINT64_C(1) << 60)

struct gw_welcome {
  uint32_t magic, version;
};

struct gw_gpu_limits {
  uint8_t uuid[16];
  /* Rate, turn start, turn length and GW_TURN_IS_STRICT, from the low bits up. One word, so that a
   * reader needs no lock even if the agent stops in mid-update. A rate of zero means no limit. */
  _Atomic uint64_t turn;
  _Atomic int64_t period_ns;
  uint64_t reserved[12];
};

struct gw_limits {
  _Atomic uint64_t limited; /* zero when no GPU has a rate: the shim then only forwards calls */
  _Atomic int64_t burst_ns; /* how long an idle tenant may save up its share */
  _Atomic int64_t queue_ns; /* how much work a stream may have queued */
  uint64_t reserved[13];
  struct gw_gpu_limits gpus[GW_MAX_GPUS];
};

/* Shared by all processes of a tenant. Any of them may be stopped or killed at any point, so there
 * is no lock and no update that spans two words. The agent reads the counters, as hints. */
struct gw_gpu_ledger {
  _Atomic uint64_t dense_ns;     /* GPU time in kernels long enough to be timed well */
  _Atomic uint64_t sparse_ns;    /* an upper bound on GPU time in microsecond-sized kernels */
  _Atomic uint64_t held_ns;      /* time that launches waited for credit or for their turn */
  _Atomic uint64_t peer_wait_ns; /* time that kernels spun while the gate held another card */
  _Atomic int64_t paid_until;    /* when the share will have covered all work so far */
  _Atomic int64_t released_at;   /* when a held launch last went ahead */
  uint64_t reserved[10];
  _Atomic uint64_t timeline[GW_TIMELINE_WORDS]; /* the recent instants already charged for */
};

struct gw_ledger {
  struct gw_gpu_ledger gpus[GW_MAX_GPUS];
};

_Static_assert(sizeof(struct gw_limits) == 128 + 128 * GW_MAX_GPUS, "contract layout");
_Static_assert(sizeof(struct gw_gpu_ledger) == 128 + 8 * GW_TIMELINE_WORDS, "contract layout");

#endif
