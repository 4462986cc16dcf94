/* The device server: one thread that plays every card, and some that only wake it.
 *
 * Time follows an H100. Contexts run for 2 ms each in rotation, and a contended switch costs
 * 0.2 ms. A stream holds 1,020 entries, which drain while its process is stopped. NVML samples
 * every 200 ms, rounds down, and credits the context that is resident at that instant. In nine
 * cases of sharing, loads shaped like real programs came within 6.5 points of that card.
 *
 * Memory and MPS follow an H200 with driver 580. MIG, shared memory and checkpoints follow only
 * NVIDIA's headers and guides.
 *
 * Unlike hardware, a synchronisation sleeps, modules load at once, a graph's nodes run one after
 * another, stream priority changes no timing, and MPS clients never compete for multiprocessors or
 * harm each other. A kernel's name says what it does, and an unknown one runs for 3 us. */
#ifndef GPUWARDEN_SIM_SERVER_H
#define GPUWARDEN_SIM_SERVER_H

#include <err.h>
#include <stdlib.h>

#include "mig.h"
#include "protocol.h"
#include "ranges.h"
#include "status.h"

enum { SAMPLE_HISTORY = 100, XID_HISTORY = 256, MAX_INVENTED = 32 };

/* One pid's GPU time on one card. It outlives the process. */
typedef struct Account {
  struct Account *next;
  uint32_t pid;
  uint64_t work_ns;
  uint64_t counted_until_ns; /* For an MPS client, whose streams must not each count. */
} Account;

typedef struct {
  bool lost, hides_process_memory, hides_device_memory, hides_mps_clients, overrides_utilization;
  bool holds_mig_mode, hides_mig_profiles, denies_root, gives_namespace_pids;
  bool refuses_registration, refuses_word_operations;
  uint32_t utilization;
  ProcessMemory invented[MAX_INVENTED];
  size_t invented_count;
} CardFaults;

typedef struct Context Context;

/* A card, or a MIG instance of one. */
typedef struct Card {
  struct Card *parent; /* An instance's card, which has its accounts and its faults. */
  MigState mig;
  double speed;
  double link_speed; /* Each way, in GB/s, which is bytes a nanosecond. */
  bool has_contents;
  CardMemory memory; /* Without managed memory. */
  uint64_t managed_bytes, context_bytes, multiprocessors;
  Account *accounts;
  CardFaults faults;

  Context *mps;      /* The MPS server's, if the card has one. */
  Context *resident; /* Stays set while the card is idle. */
  bool busy;
  uint64_t switch_end_ns, quantum_end_ns;

  int64_t stamp_shift_us; /* From wall time. */
  uint64_t sample_period_ns, next_sample_ns, busy_in_period_ns, sample_count;
  struct {
    Sample sample;
    bool has_pid;
  } history[SAMPLE_HISTORY];

  bool has_gpm;
  Counters counters;
  uint64_t xid_count, xids[XID_HISTORY];
} Card;

typedef struct Client Client;

struct Context {
  Context *next;
  uint64_t id;
  Client *client;
  Card *card;
  Context *host; /* What the card schedules to run its work: itself, or the MPS server's. */
  Account *account;
  uint64_t memory_bytes;
  uint64_t last_turn_ns;
  bool has_faulted;
  Ranges peers; /* The ids of the contexts whose memory its kernels can reach. */
};

typedef struct Stream {
  struct Stream *next_active;
  Context *context; /* NULL once that is destroyed. */
  StreamProgress *progress;
  Op *queue; /* Circular. */
  size_t first, length, capacity, watched_count;
  uint64_t completed;
  uint64_t worked_ns;                       /* On the op at the head. */
  bool is_held;                             /* That op waits on a word, which was found shut. */
  uint64_t held_since_ns, poll_interval_ns; /* For that word. */
} Stream;

/* A process that has called cuInit. */
struct Client {
  Client *next;
  uint32_t pid;
  Channel *channel;
  uint64_t read;
  Context *contexts;
  bool is_locked, is_checkpointed;
  Ranges allocations, registrations, mappings, handles;
  uint64_t memory_bytes[MAX_UNITS]; /* What belongs to none of its contexts. */
  Stream *streams[MAX_STREAMS];
};

/* One physical allocation. */
typedef struct {
  uint64_t id, size, reference_count;
  Card *card;      /* NULL on the host. */
  bool is_whole;   /* If not, only its first STORED_BYTES hold data. */
  bool is_shared;  /* It has been offered to other processes. */
  bool is_charged; /* It carries its own charge, as virtual memory does. */
  Client *payer;   /* Of that charge. NULL once only others hold it. */
  unsigned char **blocks;
} Store;

typedef struct {
  Store *store;
  uint64_t offset, size;
} Piece;

typedef struct {
  bool writes, by_kernel, needs_no_access;
} Use;

static inline Piece piece_of(const Range *range, Store *store, uint64_t address, uint64_t size) {
  return (Piece){store, address - range->start, MIN(size, range_end(range) - address)};
}

typedef struct {
  Reply reply;
  _Alignas(uint64_t) unsigned char payload[MAX_PAYLOAD];
} Answer;

static inline void *allocate_or_exit(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) err(EXIT_FAILURE, "cannot allocate memory");
  return memory;
}

/* card.c */
extern Card cards[MAX_UNITS];
extern Card *units[MAX_UNITS]; /* Those that exist. */
extern int card_count, unit_count;
void card_add(CardMemory memory, uint64_t context_bytes, double speed, bool has_gpm, bool has_mig);
void card_open(Card *place, Card unit);
void card_close(Card *unit);
/* The unit must be a compute instance. */
const Instance *card_instance(const Card *unit);
bool card_shares_memory(const Card *unit, const Card *other);
/* NULL if there is no such card or instance. */
Card *card_at(int index);
/* Whether the unit is that card, or an instance of it. */
bool card_covers(const Card *card, const Card *unit);
const CardFaults *card_faults(const Card *unit);
Account *card_account(Card *card, uint32_t pid);
/* The sample in hand is dropped. */
void card_set_sample_period(Card *card, uint64_t period_ns);
void card_elapse(Card *card, uint64_t from_ns, uint64_t to_ns);

/* engine.c */
void engine_start(void);
void engine_enqueue(Stream *stream, Op op);
void engine_advance(uint64_t to_ns);
/* No watched op can complete before this time, unless more work arrives or a word changes. */
uint64_t engine_next_deadline(void);
void engine_drop_context(Context *context);
/* Faults the contexts whose running work touches the range. */
void engine_fault_users(const Client *client, Range range);

/* clients.c */
Client *client_attach(uint32_t pid, int channel_descriptor);
void client_detach(Client *client);
/* `descriptor` came with the request, or is -1. */
void client_answer(Client *client, const Request *request, const void *data, size_t size,
                   int descriptor, Answer *answer);
void clients_collect_work(void);
/* Tells clients of the faults that they act on without asking the server. */
void clients_publish_faults(void);

/* charges.c */
/* Negative bytes are a refund. */
CUresult charge_context(Context *context, int64_t bytes);
CUresult charge_client(Client *client, Card *card, int64_t bytes);
/* Leaves the bytes on the card, in nobody's name. */
void charges_disown(Client *client, Card *card, uint64_t bytes);
/* `payer` is NULL for such bytes. */
void charges_refund(Client *payer, Card *card, uint64_t bytes);
CardMemory charges_on_card(const Card *card);
/* Returns whether the client has a context on the card. */
bool charges_of_client(const Client *client, const Card *card, uint64_t *bytes);
/* These move a process's memory off every card, and back. */
void charges_checkpoint(Client *client);
bool charges_restore(Client *client, bool must_fit);

/* memory.c */
extern Client *clients;
void memory_release_all(Context *context);
CUresult memory_allocate(Context *context, MemoryKind kind, uint64_t size, uint64_t *address);
CUresult memory_free(Client *client, uint64_t address, FreeStep step);
CUresult memory_share(Client *client, uint64_t address, uint64_t *id);
CUresult memory_open_shared(Context *context, uint64_t id, bool allows_peer, Imported *imported);
/* Whether none of it is managed or shared. */
bool memory_is_private(const Client *client);
Piece memory_piece(const Client *client, uint64_t address, uint64_t size);
bool memory_allows(const Context *context, uint64_t address, uint64_t size, Use use);

/* store.c */
Store *store_create(Card *card, uint64_t size);
Store *store_retain(Store *store);
void store_release(Store *store);
/* A part that is not backed loses its data. Only a whole store keeps track. */
void store_set_backed(Store *store, uint64_t offset, uint64_t size, bool is_backed);
bool store_is_backed(const Store *store, uint64_t offset, uint64_t size);
/* Whether it is known to be all zeros. */
bool store_is_blank(const Store *store);
void store_read(const Store *store, uint64_t offset, unsigned char *data, uint64_t size);
void store_write(Store *store, uint64_t offset, const unsigned char *data, uint64_t size);
void store_fill(Store *store, uint64_t offset, uint32_t word, uint64_t size);

/* mappings.c */
/* Takes over a reference. */
uint64_t handle_add(Client *client, Store *store);
/* NULL if there is no such handle. */
Store *handle_store(const Client *client, uint64_t handle);
CUresult handle_create(Client *client, Card *card, uint64_t size, uint64_t *handle);
CUresult handle_release(Client *client, uint64_t handle);
bool client_holds(const Client *client, const Store *store);
CUresult mapping_add(Client *client, const Request *request);
CUresult mapping_shrink(Client *client, uint64_t address, uint64_t kept, Range *lost);
CUresult mapping_set_access(Client *client, uint64_t address, const Card *card, unsigned flags);
CUresult mapping_set_backed(Client *client, uint64_t address, uint64_t size, bool is_backed);
Piece mapping_piece(const Client *client, uint64_t address, uint64_t size);
bool mappings_allow(const Context *context, uint64_t address, uint64_t size, Use use);
void mappings_release_all(Client *client);

/* contents.c */
/* These two also reach registered host memory, and check no access. */
CUresult contents_read(const Client *client, uint64_t address, void *data, uint64_t size);
CUresult contents_write(const Client *client, uint64_t address, const void *data, uint64_t size);
/* Returns false if the op touches an illegal address. */
bool contents_apply(const Context *context, const Op *op);
bool contents_touches(const Op *op, Range range);

/* exports.c */
CUresult export_add(Store *store, int descriptor);
/* NULL if it is no exported descriptor. */
Store *export_find(int descriptor);
void exports_drop_closed(void);

/* checkpoint.c */
/* `state` is that before the step. */
CUresult checkpoint_step(uint64_t pid, CheckpointStep step, uint64_t *state);

/* host_memory.c */
/* Returns an eventfd that is written when someone wakes a word that is listened to. */
int host_memory_start(void);
CUresult host_memory_register(Context *context, const Request *request, int descriptor);
CUresult host_memory_unregister(Client *client, uint64_t address);
void host_memory_release_all(Context *context);
bool host_memory_allows(const Client *client, uint64_t address, size_t size, bool writes);
/* These two return false if they cannot be done to that range. */
bool host_memory_load(const Client *client, uint64_t address, void *data, size_t size);
bool host_memory_store(const Client *client, uint64_t address, const void *data, size_t size);
/* These two return false if they cannot be done to that word. */
bool host_memory_read(const Client *client, uint64_t address, uint32_t *value);
bool host_memory_write(const Client *client, uint64_t address, uint32_t value);
/* Listens for a FUTEX_WAKE on the word from now on. Returns whether one has ever been heard. */
bool host_memory_listen(const Client *client, uint64_t address);

/* mig.c */
nvmlReturn_t mig_change(Card *card, const Request *request, uint64_t *result);
void mig_recall(Card *card);
/* Returns false if the card is in use. */
bool mig_reset(Card *card);
void mig_place_process(const Card *unit, ProcessMemory *process);

/* faults.c */
/* `card` is -1 for all. `status` may be STATUS_HANG. It lets `after` calls pass, and then fails
 * `times` of them, or all if that is -1. */
bool fault_add(const char *function, int card, int status, int after, int times);
int fault_for(const char *function, int card);
void faults_clear(void);

/* readings.c */
void reading_answer(const Request *request, bool from_root, Answer *answer);

/* namespaces.c */
void namespaces_translate(const Request *request, uint32_t caller, Answer *answer);

/* control.c */
/* Returns false if the command is malformed. */
bool control_run(const char *command, uint64_t *result);

#endif
