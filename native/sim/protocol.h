/* What the simulated driver's libraries and its device server say to each other.
 *
 * Work goes through a ring that only one process writes and only the server reads, and the rest
 * through a socket. Clients share nothing, so one that is stopped or killed holds up no other. */
#ifndef GPUWARDEN_SIM_PROTOCOL_H
#define GPUWARDEN_SIM_PROTOCOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define NEVER UINT64_MAX
#define NO_FILE_OFFSET UINT64_MAX

#define DIRECTORY_VARIABLE "GPUWARDEN_SIM"
#define MPS_VARIABLE "GPUWARDEN_SIM_MPS"
#define DRIVER_SOCKET "driver.sock"
#define DEVICE_FILE "nvidiactl"
#define CARD_NAME "Simulated GPU"

enum {
  MAX_CARDS = 16,
  MAX_INSTANCES = 7, /* Of MIG, on one card. */
  MAX_UNITS = MAX_CARDS * (1 + MAX_INSTANCES),
  MAX_STREAMS = 1024,
  MAX_EVENTS = 65536,
  RING_LENGTH = 4096,
  MAX_PAYLOAD = 49152,
  UUID_TEXT_SIZE = 41,
};

enum { PAGE_BYTES = 2 << 20, ALLOCATION_ALIGNMENT = 512 };
enum { STORED_BYTES = 1 << 20 }; /* What holds data, on a card without whole contents. */
enum { ACCESS_READ = 1, ACCESS_READ_WRITE = 3 };
enum { SHORTEST_COPY_NS = 2000 };

/* The server hands out the addresses from here to twice this, and each client those below. */
#define SERVER_ADDRESSES (UINT64_C(1) << 46)

/* Only allocations of one kind and one context share a page. */
typedef enum {
  MEMORY_PLAIN,
  MEMORY_MANAGED,
  MEMORY_OPAQUE,   /* Arrays and modules, whose addresses a program never learns. */
  MEMORY_IMPORTED, /* Another process's plain memory. */
} MemoryKind;

typedef enum {
  FREE_NOW,
  FREE_LATER, /* Only marks the allocation, so that it cannot be freed twice. */
  FREE_MARKED,
} FreeStep;

typedef enum {
  OP_FENCE, /* Does nothing; gives the client something to wait for. */
  OP_WAIT,  /* Holds its stream until another has reached a position. */
  OP_EVENT,
  OP_SPIN,
  OP_ACCUMULATE,
  OP_WAIT_FLAG,
  OP_SET_FLAG,
  OP_FAULT,            /* Ends all of its context's work, with no effect. */
  OP_WAIT_WORD_EQUALS, /* These three act on a word of registered host memory. */
  OP_WAIT_WORD_REACHES,
  OP_WRITE_WORD,
  OP_FILL,
  OP_COPY,
  OP_TRANSFER, /* A copy to or from a card. It does not occupy the card. */
} OpKind;

/* Which way a transfer uses a card's link to the host. */
typedef enum { LINK_UNUSED, LINK_TO_HOST, LINK_FROM_HOST } LinkDirection;

typedef enum { PROCESS_RUNNING, PROCESS_LOCKED, PROCESS_CHECKPOINTED } ProcessState;

typedef enum {
  STEP_GET_STATE,
  STEP_LOCK,    /* Blocks new calls, and is NOT_READY until the queued work is done. */
  STEP_GIVE_UP, /* Undoes a lock that was not ready. */
  STEP_CHECKPOINT,
  STEP_RESTORE,
  STEP_UNLOCK,
} CheckpointStep;

typedef struct {
  uint8_t kind;
  /* The server sleeps through other ops, and works out afterwards when they ran. */
  uint8_t watched;
  uint16_t stream;
  uint8_t direction, link_card; /* Of a transfer. */
  uint8_t names_contexts;       /* A copy that therefore needs no access to virtual memory. */
  uint64_t submitted_ns;
  uint64_t duration_ns;
  uint64_t target; /* The other stream, the event, the cell, the flag, the word or the memory. */
  uint64_t value;  /* The position, the event's recording, the addend, the word or the source. */
  uint64_t size;   /* Of a fill or a copy. */
} Op;

typedef struct {
  _Atomic uint64_t completed; /* Ops done in this row, over all streams that have used it. */
  _Atomic uint64_t wake_at;   /* The lowest position that a thread sleeps for, or 0. */
  _Atomic uint32_t wakeups;   /* A futex. */
} StreamProgress;

typedef struct {
  _Atomic uint64_t recording; /* Only the latest recording may set the time. */
  _Atomic uint64_t time_ns;
} EventStamp;

/* The memory that one CUDA client shares with the server. */
typedef struct {
  _Atomic uint64_t written, read;
  _Atomic uint64_t current_until_ns;              /* No watched op can complete before this. */
  _Atomic uint64_t faulted_context;               /* The id of the last one. */
  _Atomic uint32_t cards_without_word_operations; /* A bit for each. */
  _Atomic uint32_t cards_with_contents;
  _Atomic uint32_t is_blocked; /* By a checkpoint's lock. A futex. */
  Op ring[RING_LENGTH];
  StreamProgress streams[MAX_STREAMS];
  EventStamp events[MAX_EVENTS];
} Channel;

typedef enum {
  REQUEST_ATTACH,   /* Carries the channel's descriptor. Answer: the number of cards. */
  REQUEST_DOORBELL, /* Has no answer. */
  REQUEST_CATCH_UP,
  REQUEST_SERVE_MPS,
  REQUEST_HAS_MPS,
  REQUEST_CREATE_CONTEXT, /* `value` says whether to use the card's MPS server, if it has one. */
  REQUEST_DESTROY_CONTEXT,
  REQUEST_OPEN_STREAM,
  REQUEST_CARD_MEMORY, /* Answer: CardMemory. */
  REQUEST_MULTIPROCESSORS,
  REQUEST_ALLOCATE, /* `value` is a MemoryKind. */
  REQUEST_FREE,     /* `value` is a FreeStep. */
  /* `size` is signed. With no context, the memory is the process's and outlives its contexts. */
  REQUEST_CHARGE,
  REQUEST_READ,
  REQUEST_WRITE,
  /* These two carry the file behind the memory, and `value` is the memory's offset in it. With
   * NO_FILE_OFFSET, they carry the client's /proc/self/mem. */
  REQUEST_REGISTER,
  REQUEST_REGISTER_READ_ONLY,
  REQUEST_UNREGISTER,
  REQUEST_CREATE_HANDLE,  /* Of virtual memory, on the host if there is no card. */
  REQUEST_RELEASE_HANDLE, /* `value` is the handle, here and in the next two. */
  REQUEST_EXPORT,         /* Carries the write end of a pipe. */
  REQUEST_MAP,            /* With no handle, it makes the memory of a pool or a graph. */
  REQUEST_UNMAP,          /* Keeps the mapping's first `size` bytes. */
  REQUEST_SET_ACCESS,     /* `value` has the card's ACCESS_ flags. */
  REQUEST_SET_BACKED,     /* `value` says whether that part of a pool has memory. */
  REQUEST_IMPORT,         /* Carries the read end of that pipe. Answer: Imported. */
  REQUEST_SHARE,          /* Answer: the id of the plain memory at that address. */
  REQUEST_OPEN_SHARED,    /* `address` is that id, and `value` allows a peer's. Answer: Imported. */
  REQUEST_SET_PEER,   /* `address` is the other context, and `value` says whether to enable it. */
  REQUEST_CHECKPOINT, /* `address` is a pid, and `value` a CheckpointStep. Answer: ProcessState. */

  READING_CARD_COUNT,
  READING_PRESENCE,
  READING_MEMORY,          /* Answer: CardMemory. */
  READING_PROCESSES,       /* Answer: ProcessMemory[]. */
  READING_MPS_CLIENTS,     /* Answer: ProcessMemory[]. */
  READING_PROCESS_SAMPLES, /* Answer: Sample[], one for each pid. */
  READING_DEVICE_SAMPLES,  /* Answer: Sample[]. */
  READING_UTILIZATION,
  READING_GPM_SUPPORT,
  READING_COUNTERS, /* Answer: Counters. */
  READING_XID_COUNT,
  READING_XID,  /* `value` is how many came before it. */
  READING_LOAD, /* Utilisation as the sensors feel it, which works under MIG too. */
  READING_MIG,  /* Answer: the MigState of the card, or of an instance's card. */

  /* These need root. `address` is a partition's start, and `value` a profile's id. */
  MIG_READ_AS_ROOT, /* Answer: MigState. */
  MIG_SET_MODE,     /* `value` is the mode. Answer: the status of its activation. */
  MIG_CREATE_PARTITION,
  MIG_DESTROY_PARTITION,
  MIG_CREATE_INSTANCE,  /* Answer: its row. */
  MIG_DESTROY_INSTANCE, /* `address` is its row. */
} RequestKind;

typedef struct {
  uint32_t kind;
  int32_t card; /* Or any other unit. -1 for none. */
  uint64_t context, address, size, value;
  char function[64]; /* The NVML function that asks, since faults are injected by name. */
} Request;

enum { STATUS_HANG = -1 };

typedef struct {
  int32_t status; /* A CUresult or an nvmlReturn_t. */
  uint32_t size;  /* Of the payload that follows. */
  uint64_t value;
} Reply;

typedef struct {
  uint64_t total, reserved, used; /* `used` leaves out `reserved`. */
} CardMemory;

typedef struct {
  uint64_t name; /* A handle or an address. */
  uint64_t size;
  int64_t unit; /* -1 on the host. */
} Imported;

typedef struct {
  uint64_t pid, bytes;
  bool on_instance;
  uint8_t partition_id, instance_id;
} ProcessMemory;

typedef struct {
  uint64_t wall_us;
  uint32_t pid, percent;
} Sample;

typedef struct {
  uint64_t elapsed_ns, busy_ns;
} Counters;

uint64_t monotonic_ns(void);
void card_uuid(int card, unsigned char bytes[16]);
void uuid_text(const char *prefix, const unsigned char bytes[16], char text[UUID_TEXT_SIZE]);
void card_uuid_text(int card, char text[UUID_TEXT_SIZE]);

/* Returns a socket, or -1. */
int server_connect(const char *directory);
/* `descriptor` travels with the request unless it is -1. */
bool server_send(int server, const Request *request, const void *payload, size_t size,
                 int descriptor);
bool server_receive(int server, Reply *reply, void *payload, size_t capacity);

#endif
