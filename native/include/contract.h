/* The contract between the agent and the shim. gpuwarden/enforce/contract.py mirrors it.
 *
 * A shim connects to GW_SOCKET_NAME, and the agent knows it by its credentials. The agent answers
 * with one gw_welcome and three descriptors: the tenant's gw_limits (sealed against writing), its
 * gw_counters, and its bell, a socket that wakes the scheduler. The connection then stays open, to
 * show that both are alive. All that a shim may send is one byte, a GPU's index, which asks for an
 * early reading of that GPU's memory. All that the agent sends after the welcome is one byte, a
 * nudge, which says that the tenant's room or swap orders have changed, or another welcome.
 *
 * If the tenant's owner has a budget of memory or cards, a fourth descriptor is their gw_ledger.
 * The welcome is sent again whenever the ledger is another.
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
  GW_MEMBERS = 4096,
  GW_WHOLE = 1000000, /* fractions are in millionths */
  GW_STREAMS = 255,   /* of one tenant on one GPU */
  GW_LENGTH_BITS = 6,
};

enum { GW_HAS_GATE = 1, GW_HAS_CAP = 2, GW_HAS_SWAP = 4 };
enum { GW_UNKNOWN_USAGE = -1 };
enum { GW_LOW, GW_NORMAL, GW_HIGH };

struct gw_welcome {
  uint32_t magic, version;
  uint32_t slot;    /* which gw_process_slot is this process's */
  uint32_t account; /* and which gw_account, if there is a ledger */
};

struct gw_gpu_limits {
  uint8_t uuid[16];
  _Atomic uint32_t fenced; /* the tenant's launches on this GPU go behind fences */
  _Atomic uint32_t priority;
  /* While there is no scheduler, the shims keep to the share, or with none to the ceiling. Zero
   * means that it is not set. */
  _Atomic uint32_t share, ceiling;
  _Atomic uint32_t sparse_scale; /* as in the scheduler's table */
  _Atomic uint32_t phase;        /* where in each round its turn then begins */
  _Atomic int64_t memory_cap;    /* zero means none */
  _Atomic int64_t unslotted;     /* memory of the tenant's processes that have no slot */
  _Atomic uint64_t readings_begun, readings_done;
  _Atomic uint32_t sliced; /* the tenant has a limit on this GPU, so NVML shows it only its own */
  _Atomic int32_t usage;   /* its part of the GPU's time, or GW_UNKNOWN_USAGE */
  _Atomic int64_t extra_managed; /* so much managed memory does not count against the cap */
  /* The tenant's processes may together have `room` bytes on the card: `pending`, `settled`, the
   * guess and the overhead of each, and `unslotted`. A shim posts what it takes and then reads this
   * again, so lowered room is free once the slots have been read after the change. Zero means that
   * the agent does not hand out this card's room. */
  _Atomic int64_t room;
  /* The most that `room` could be made by swapping neighbours out. An allocation waits for room,
   * unless a fresh reading shows that it would take the tenant past this, with what it has swapped.
   */
  _Atomic int64_t attainable;
  _Atomic uint32_t swap;        /* new allocations are made so that they can be swapped */
  _Atomic uint32_t cap_unknown; /* it is a percentage of a size that NVML has not given */
  _Atomic int64_t budget;       /* for all of its owner's tenants together; zero means none */
  uint64_t reserved;
};

/* For one process on one GPU, in bytes. It swaps out until `swapped` is at least `least`, and never
 * takes that past `most`. It does not wake while `least` is set on any GPU. An order stands until
 * it is changed, and is void while the agent is away. */
struct gw_swap_order {
  _Atomic int64_t least, most;
  _Atomic int64_t keep; /* host pages that hold nothing are given back while `host` is over this */
};

/* What NVML has shown of one process beyond what its slot accounts for. */
struct gw_overhead {
  _Atomic int64_t bytes;
  _Atomic uint64_t reading;  /* the last one that found the process still enough to be exact */
  _Atomic uint64_t off_card; /* NVML does not list it, though it has a context: a checkpoint */
};

/* One of the tenant's processes, as one PID namespace numbers it. `host_pid` is written last, and
 * is zero while the entry is free. */
struct gw_member {
  _Atomic uint32_t host_pid, pid;
  _Atomic uint64_t pid_namespace; /* its inode */
};

struct gw_limits {
  _Atomic uint64_t limited;      /* each GW_HAS_ flag, if any GPU has one */
  _Atomic int64_t burst_ns;      /* how long an idle tenant may save up its share */
  _Atomic uint64_t slots_used;   /* how many process slots have ever been in use */
  _Atomic int64_t made_at;       /* tells the newest of the pages that a shim has mapped */
  _Atomic uint64_t members_used; /* how many entries have ever been */
  _Atomic uint64_t suspended;    /* its processes that have swap give the card no more work */
  _Atomic uint64_t gpus_refused; /* its owner may not be on so many cards; zero means no limit */
  uint64_t reserved[9];
  struct gw_gpu_limits gpus[GW_MAX_GPUS];
  struct gw_overhead overhead[GW_MAX_GPUS][GW_PROCESS_SLOTS];
  struct gw_member members[GW_MEMBERS];
  struct gw_swap_order orders[GW_MAX_GPUS][GW_PROCESS_SLOTS];
};

/* How far one stream has got. Its launches form batches. Before a batch stands a fence, at which
 * the card waits until the gate is open and then writes `passed`. After it stands a mark, at which
 * the card writes `done`.
 *
 * The 32-bit words hold a batch's ticket: its number, above GW_LENGTH_BITS that hold the logarithm
 * of the least time that its first launch has ever taken. */
struct gw_stream {
  _Atomic uint64_t owner;        /* zero if free; the low half is the process's slot, plus one */
  _Atomic uint32_t begun, ended; /* by the host */
  _Atomic uint32_t passed, done;
  _Atomic uint64_t launched_ns; /* the expected cost of every launch so far */
  _Atomic uint64_t begun_ns;    /* what that was before the newest batch */
  _Atomic uint32_t awaited;     /* the newest batch that the host has waited for */
  uint32_t reserved[5];
};

/* One tenant's gate on one GPU, in whole pages, which the shims let the card reach. */
struct gw_gate {
  _Atomic uint32_t shut;   /* also a futex, which is woken when it opens */
  _Atomic uint32_t asleep; /* the scheduler is not looking: clear this, and ring the bell */
  _Atomic uint32_t batch_ns;
  _Atomic uint32_t streams_used; /* how many have ever been */
  uint64_t reserved[6];
  struct gw_stream streams[GW_STREAMS];
};

struct gw_gpu_counters {
  _Atomic uint64_t refusals;      /* of allocations */
  _Atomic uint64_t refused_bytes; /* the size of the last */
  _Atomic uint32_t failures;      /* allocations for which the card itself had no room */
  _Atomic uint32_t unfenced;      /* batches that went without a fence, as the driver gave none */
  _Atomic uint64_t managed_refusals;               /* part of `refusals`, and raised first */
  _Atomic uint64_t budget_refusals, card_refusals; /* likewise: for the owner's memory and cards */
  uint64_t reserved[2];
};

/* Why a process has not carried out its order. */
enum {
  GW_NO_OBSTACLE,
  GW_STAYS_BUSY,     /* its work did not end in time, or it is capturing a graph */
  GW_SHARES_DEVICES, /* a network card or a video engine may reach its memory unseen */
  GW_NO_HOST_PAGES,
  GW_TOO_COARSE, /* what is left would take it past `most` */
  GW_DRIVER_FAILED,
};

/* A process does no work on any GPU while it has memory swapped out of one. */
struct gw_swap_slot {
  _Atomic int64_t swapped; /* on the host alone, and no part of `settled` or `pending` */
  _Atomic int64_t movable; /* the part of `settled` that could be swapped out */
  _Atomic int64_t leaving; /* the part of `movable` that has its host pages, and is on its way */
  _Atomic int64_t host;    /* host pages, whether they hold anything or not */
  /* The rest is of the whole process, and the same on each GPU that it has used. */
  _Atomic uint64_t uses;     /* changes within a heartbeat of any call that touches memory */
  _Atomic uint32_t stopped;  /* no work of its is queued, and a call for more waits */
  _Atomic uint32_t waking;   /* a call waits for all that is swapped, or for a resume */
  _Atomic uint64_t wakes;    /* raised last */
  _Atomic uint64_t wake_ns;  /* a running total of those calls' delays */
  _Atomic uint32_t obstacle; /* cleared when the order is withdrawn */
  uint32_t reserved[13];
  _Atomic int64_t returning; /* of this GPU: the part of `swapped` that is in `pending` too */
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
  _Atomic uint64_t contexts;
  _Atomic int64_t wanted; /* by allocations that wait for room */
  /* On GPU 0 alone, for all: changes at each launch or copy. Zero until the shim has seen one. */
  _Atomic uint64_t calls;
  uint64_t reserved[4];
  struct gw_swap_slot swap;
};

/* The beat of a shim that stands in for the scheduler is odd. It is woken through `rings`. */
enum { GW_NOBODY_SCHEDULES = 0, GW_STAND_IN = 1 };

/* Shared by all processes of a tenant. Any of them may be stopped or killed at any point, so there
 * is no lock and no update that spans two words. Whoever else reads it takes it as a hint. */
struct gw_counters {
  struct gw_gate gates[GW_MAX_GPUS];
  _Atomic uint64_t beat;       /* changes five times a second while someone works the gates */
  _Atomic uint32_t gates_used; /* a bit for each GPU */
  _Atomic uint32_t rings;      /* a futex */
  uint64_t reserved[14];
  struct gw_gpu_counters gpus[GW_MAX_GPUS];
  struct gw_process_slot slots[GW_MAX_GPUS][GW_PROCESS_SLOTS];
};

/* One process's memory on one GPU, as its owner's other tenants count it. The process holds a
 * record lock on the byte of the ledger that has its account's number. */
struct gw_account {
  /* The process writes these, as it does its slot. Readings have its own tenant's numbers. */
  _Atomic int64_t tenant; /* the `made_at` of its limits; zero until it has posted */
  _Atomic int64_t held;   /* pending, settled or swapped */
  _Atomic int64_t managed, guess;
  _Atomic uint64_t guess_until, doubt_until;
  _Atomic uint64_t present; /* it has a context or memory, beyond any call that is under way */
  /* The agent writes these. */
  _Atomic int64_t granted; /* its part of its tenant's `extra_managed` */
  struct gw_overhead overhead;
};

/* Shared by all tenants of one person, and by nobody else. The agent judges nobody by it. */
struct gw_ledger {
  _Atomic uint64_t accounts_used;        /* how many have ever been */
  _Atomic uint64_t is_read[GW_MAX_GPUS]; /* the agent has filled in its part */
  _Atomic int64_t unposted[GW_MAX_GPUS]; /* memory of the person's processes that post none */
  struct gw_account accounts[GW_MAX_GPUS][GW_PROCESS_SLOTS];
};

_Static_assert(sizeof(struct gw_limits) ==
                   128 + (128 + 48 * GW_PROCESS_SLOTS) * GW_MAX_GPUS + 16 * GW_MEMBERS,
               "contract layout");
_Static_assert(sizeof(struct gw_process_slot) == 256, "contract layout");
_Static_assert(sizeof(struct gw_gate) == 4 * 4096, "contract layout");

#endif
