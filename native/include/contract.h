/* The contract between the agent and the shim. gpuwarden/enforce/contract.py mirrors it.
 *
 * A shim connects to GW_SOCKET_NAME, and the agent knows it by its credentials. The agent answers
 * with one gw_welcome and three descriptors: the tenant's gw_limits (sealed against writing), its
 * gw_counters, and the node's gw_board. The connection then stays open, to show that both are
 * alive. All that a shim may send is one byte, a GPU's index, which asks for an early reading of
 * that GPU's memory.
 *
 * Within a version, fields are only added, in reserved space, and zero means "as before". Anything
 * else needs a new number, here and in the socket's name, by which an agent knows an older shim.
 * Times are CLOCK_MONOTONIC nanoseconds. */
#ifndef GPUWARDEN_CONTRACT_H
#define GPUWARDEN_CONTRACT_H

#include <stdatomic.h>
#include <stdint.h>

#define GW_SOCKET_NAME "shim-v2.sock"
#define GW_DEFAULT_DIR "/run/gpuwarden"
#define GW_CONTAINER_DIR "/.gpuwarden/run" /* where the OCI hook mounts it */

enum {
  GW_MAGIC = 0x44575047, /* "GPWD" */
  GW_CONTRACT_VERSION = 2,
  GW_MAX_GPUS = 32,
  GW_PROCESS_SLOTS = 1024,
  GW_WHOLE = 1000000, /* fractions are in millionths */
  GW_FRACTION_BITS = 20,
  GW_TIMELINE_WORDS = 2048,
  GW_NOTICES = 8, /* a cache line */
};

/* The card is full: saved credit does not let the tenant launch outside its turn. */
#define GW_TURN_IS_STRICT (UINT64_C(1) << 60)

enum { GW_HAS_RATE = 1, GW_HAS_CAP = 2 };

/* A tenant's priority role on one GPU. The low bits are the fraction of time guaranteed to it. */
enum {
  GW_IS_HIGH = 1 << GW_FRACTION_BITS,
  GW_IS_LOW = GW_IS_HIGH << 1,
  GW_POSTS = GW_IS_HIGH << 2,  /* a lower tenant is there, so it says when it has work */
  GW_YIELDS = GW_IS_HIGH << 3, /* a higher tenant is there, so it reads the board */
};

struct gw_welcome {
  uint32_t magic, version;
  uint32_t slot; /* which gw_process_slot is this process's */
};

struct gw_gpu_limits {
  uint8_t uuid[16];
  /* Rate, turn start, turn length and GW_TURN_IS_STRICT, from the low bits up. One word, so that a
   * reader needs no lock even if the agent stops in mid-update. A rate of zero means no limit. */
  _Atomic uint64_t turn;
  _Atomic int64_t period_ns;
  _Atomic int64_t memory_cap; /* zero means none */
  _Atomic int64_t unslotted;  /* memory of the tenant's processes that have no slot */
  _Atomic uint64_t readings_begun, readings_done;
  _Atomic uint64_t priority_role;
  /* A rate that follows the neighbours is good only until then. This `turn` then takes over. */
  _Atomic int64_t fresh_until;
  _Atomic uint64_t lasting_turn;
  uint64_t reserved[5];
};

/* What NVML has shown of one process beyond what its slot accounts for. */
struct gw_overhead {
  _Atomic int64_t bytes;
  _Atomic uint64_t reading; /* the last one that found the process still enough to be exact */
};

struct gw_limits {
  _Atomic uint64_t limited;       /* GW_HAS_RATE and GW_HAS_CAP, if any GPU has one */
  _Atomic int64_t burst_ns;       /* how long an idle tenant may save up its share */
  _Atomic int64_t queue_ns;       /* how much work a stream may have queued */
  _Atomic uint64_t slots_used;    /* how many process slots have ever been in use */
  _Atomic int64_t short_queue_ns; /* stands in for queue_ns while a higher tenant is about */
  _Atomic int64_t made_at;        /* tells the newest of the pages that a shim has mapped */
  uint64_t reserved[10];
  struct gw_gpu_limits gpus[GW_MAX_GPUS];
  struct gw_overhead overhead[GW_MAX_GPUS][GW_PROCESS_SLOTS];
};

/* Shared by all processes of a tenant. Any of them may be stopped or killed at any point, so there
 * is no lock and no update that spans two words. The agent reads the counters, as hints. */
struct gw_gpu_counters {
  _Atomic uint64_t dense_ns;      /* GPU time in kernels long enough to be timed well */
  _Atomic uint64_t sparse_ns;     /* an upper bound on GPU time in microsecond-sized kernels */
  _Atomic uint64_t held_ns;       /* time that launches waited for credit or for their turn */
  _Atomic uint64_t peer_wait_ns;  /* time that kernels spun while the gate held another card */
  _Atomic int64_t paid_until;     /* when the share will have covered all work so far */
  _Atomic int64_t released_at;    /* when a held launch last went ahead */
  _Atomic uint64_t refusals;      /* of allocations */
  _Atomic uint64_t refused_bytes; /* the size of the last */
  _Atomic int64_t long_hold_ended_at;
  _Atomic uint64_t queued_ns;      /* time that work on an idle stream waited for the card */
  _Atomic uint64_t yielded_ns;     /* time that launches waited for a higher tenant */
  _Atomic int64_t yielded_until;   /* the end of the last such wait */
  _Atomic int64_t may_yield_after; /* until then, more of them would eat into its guarantee */
  _Atomic uint64_t priced_at;      /* the rate, in millionths, by which paid_until was reckoned */
  _Atomic int64_t busy_until;      /* when the work launched so far is expected to end */
  uint32_t unused;                 /* not reserved space: a released shim sets its lowest bit */
  _Atomic uint32_t failures;       /* allocations for which the card itself had no room */
  _Atomic uint64_t timeline[GW_TIMELINE_WORDS]; /* the recent instants already charged for */
};

/* One process's memory on one GPU, in bytes. Only that process writes here, so its death or stop
 * leaves nothing half done for the others. It holds a record lock on the byte of the counters that
 * has its slot's number, by which they can tell that it lives while the agent is away. */
struct gw_process_slot {
  /* Running totals, raised before any call that could take or give back memory. They tell the agent
   * how far the figures below may have moved while it read NVML. */
  _Atomic uint64_t raised, lowered;
  _Atomic int64_t pending;    /* in calls that are under way: NVML may or may not show it */
  _Atomic int64_t settled;    /* NVML shows it */
  _Atomic int64_t shrinkable; /* the part of `settled` that the driver may be giving back now */
  _Atomic int64_t managed;    /* NVML never shows it */
  _Atomic int64_t guess;      /* stands in for new overhead until reading `guess_until` */
  _Atomic uint64_t guess_until;
  _Atomic uint64_t doubt_until; /* the overhead may be out of date until this reading */
  uint64_t reserved[7];
};

struct gw_counters {
  struct gw_gpu_counters gpus[GW_MAX_GPUS];
  struct gw_process_slot slots[GW_MAX_GPUS][GW_PROCESS_SLOTS];
};

/* Each notice is the time until which one stream has work: first those of high tenants, then those
 * of normal ones. Every tenant can write here, so a notice is only ever a reason to wait, and no
 * tenant waits past its guarantee. The agent never reads it. */
struct gw_board {
  _Atomic int64_t notices[GW_MAX_GPUS][2 * GW_NOTICES];
};

_Static_assert(sizeof(struct gw_limits) == 128 + (128 + 16 * GW_PROCESS_SLOTS) * GW_MAX_GPUS,
               "contract layout");
_Static_assert(sizeof(struct gw_process_slot) == 128, "contract layout");
_Static_assert(sizeof(struct gw_gpu_counters) == 128 + 8 * GW_TIMELINE_WORDS, "contract layout");

#endif
