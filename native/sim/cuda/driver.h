/* The inside of the simulated libcuda.so.1. One lock, private to the process, guards all of it. */
#ifndef GPUWARDEN_SIM_DRIVER_H
#define GPUWARDEN_SIM_DRIVER_H

#include <pthread.h>

#include "api.h"
#include "memory_api.h"
#include "mig.h"
#include "ranges.h"

enum { DRIVER_VERSION = 13000, MAX_CAPTURE_STREAMS = 16, THREADS_PER_MULTIPROCESSOR = 2048 };
enum { CHUNK_BYTES = 32 << 20 }; /* Pools and graphs take memory in these. */
enum { CONTEXT_SPIN = 1, CONTEXT_BLOCKING_SYNC = 4, CONTEXT_WAIT_FLAGS = 7 };
enum { NO_DEVICE = -1, LIMIT_COUNT = 3 };
enum { STREAM_NON_BLOCKING = 1, STREAM_ATTRIBUTE_PRIORITY = 8 };

#define TRY(call)                              \
  do {                                         \
    CUresult tried_ = (call);                  \
    if (tried_ != CUDA_SUCCESS) return tried_; \
  } while (0)

/* Begins an entry point: holds the lock until it returns, and requires cuInit. */
#define ENTER()                                                              \
  __attribute__((cleanup(driver_unlock))) CUresult entered_ = driver_lock(); \
  TRY(entered_)

struct CUctx_st {
  uint64_t id; /* 0 while destroyed. A primary context comes back with a new one. */
  CUdevice device;
  bool is_primary;
  CUcontext primary; /* Set if this only stands for a green context, whose work runs there. */
  int retain_count;
  bool spins; /* Its threads wait on the CPU. */
  CUstream legacy_stream;
  size_t limits[LIMIT_COUNT]; /* By CUlimit. */
};

/* A position in a stream's row. It is reached when that many ops are complete. */
typedef struct {
  uint16_t row;
  uint64_t count;
} Position;

/* How many nodes of each stream in a capture come before some point. */
typedef struct {
  uint32_t nodes[MAX_CAPTURE_STREAMS];
} Ancestry;

typedef struct Capture Capture;

struct CUstream_st {
  CUcontext context; /* NULL in a row that is unused. */
  bool destroyed;    /* Its work may still be running. */
  CUcontext green;
  bool is_detached; /* Its green context is destroyed. */
  bool is_blocking, is_per_thread;
  unsigned long long unique_id; /* zero until it is asked for */
  int priority;
  pthread_t thread;
  uint16_t row;
  uint64_t submitted, last_watched, entry_count;
  uint64_t legacy_awaited, awaited_by_legacy;
  Capture *capture;
  int member; /* Its index in the capture. */
  Ancestry ancestry;
};

struct CUfunc_st {
  CUfunction next;
  uint64_t context_id;
  OpKind kind;
  bool is_known;
  size_t local_bytes;
  char name[];
};

typedef enum {
  PLACE_UNKNOWN, /* Pageable, or nothing at all. */
  PLACE_PLAIN,
  PLACE_MANAGED,
  PLACE_IMPORTED,
  PLACE_REGISTERED,
  PLACE_VIRTUAL,
  PLACE_POOL,
  PLACE_GRAPH,
} PlaceKind;

/* The memory at an address. */
typedef struct {
  PlaceKind kind;
  CUdevice device;   /* NO_DEVICE on the host. */
  CUcontext context; /* NULL for pool, graph and virtual memory. */
  Range range;       /* The allocation or the mapping. */
  uint64_t buffer_id;
  int handle_types;
  Pool *pool;
} Place;

/* link.c */
CUresult driver_lock(void);
void driver_unlock(const CUresult *entered);
CUresult link_open(int *card_count);
int link_socket(void);
CUresult link_call(Request request, uint64_t *value);
/* `answer` may be NULL. */
CUresult link_hand_over(Request request, int descriptor, Imported *answer);
CUresult link_transfer(Request request, const void *sent, void *received, size_t size);
/* Work is seen by the server all at once, when it is published. */
CUresult link_write(Op op);
void link_publish(bool ring_doorbell);
/* Makes link_has_reached current, even for ops that are not watched. */
CUresult link_catch_up(void);
bool link_has_reached(Position position);
/* The position must be that of a watched op. link_wait drops the lock meanwhile. */
CUresult link_query(Position position);
CUresult link_wait(Position position);
/* As link_wait, for any position, but it burns the CPU. */
CUresult link_spin(Position position);
/* Drops the lock until no thread is in link_spin. */
void link_await_spinners(void);
/* Fails once a kernel of that context has faulted. */
CUresult link_check_health(uint64_t context_id);
bool link_has_word_operations(int unit);
bool link_has_contents(int unit);
EventStamp *link_stamp(size_t event);

/* visible.c */
CUresult visible_choose(int card_count, int units[MAX_CARDS], int *count);
/* That of the unit's card. */
const MigState *visible_layout(int unit);

/* device.c */
bool device_wants_mps(void);
CUresult device_card(CUdevice device, int *card);
/* Gives -1 for NO_DEVICE. */
CUresult device_card_or_host(CUdevice device, int *card);
/* NO_DEVICE if this process does not see it. */
CUdevice device_of_unit(int unit);
bool device_reaches(CUdevice device, CUdevice peer);
/* Checks a descriptor, and gives its device. */
CUresult device_of_access(const AccessDescriptor *descriptor, CUdevice *device);
/* For the mapping, pool or graph that starts at that address. */
CUresult device_set_access(CUdevice device, uint64_t address, int flags);
/* As CUDA sees it: the total leaves out the reserved part. */
CUresult device_memory(CUdevice device, CardMemory *memory);
CUresult device_multiprocessors(CUdevice device, uint64_t *count);
/* Gives NO_DEVICE for a location on the host. */
CUresult device_locate(MemoryLocation location, CUdevice *device);
/* For memory that outlives contexts. Negative bytes are a refund, and NO_DEVICE costs nothing. */
CUresult device_charge(CUdevice device, int64_t bytes);

/* context.c */
CUresult context_create_green(CUdevice device, CUcontext *green);
CUresult context_check_green(CUcontext green);
CUresult context_destroy_green(CUcontext green);

/* context_stack.c */
bool context_stack_is_full(void);
void context_push(CUcontext context);
/* Both give NULL if the stack is empty. */
CUcontext context_top(void);
CUcontext context_pop(void);
/* Gives the primary context if a green one is current. */
CUresult context_current(CUcontext *context);
/* NULL unless a green context is current. */
CUcontext context_current_green(void);

/* limits.c */
void limits_reset(CUcontext context);
/* Raises the stack limit, if a kernel needs more. */
CUresult limits_fit_stack(CUcontext context, size_t local_bytes);

/* ptx.c */
uint64_t ptx_global_bytes(const char *text);
uint64_t ptx_local_bytes(const char *text, const char *kernel);

/* stream.c */
CUresult stream_open(CUcontext context, bool is_blocking, CUstream *stream);
CUresult stream_resolve(CUstream *stream);
/* As stream_resolve, for a call that queues work or waits for it. */
CUresult stream_resolve_for_use(CUstream *stream);
/* As stream_resolve_for_use, for work that cannot be captured. */
CUresult stream_resolve_uncaptured(CUstream *stream);
/* `end` may be NULL. Drops the lock if the queue is full. */
CUresult stream_submit(CUstream stream, const Op *ops, size_t count, Position *end);
CUresult stream_synchronize(CUstream stream);
CUresult streams_synchronize(CUcontext context);
/* Queues an op behind all of a context's work, or just that of `green`. It holds up no stream. */
CUresult streams_follow(CUcontext context, CUcontext green, Op op, Position *end);
/* The point in the stream that work queued now would start from. */
CUresult stream_mark(CUstream stream, Position *position);
/* `green` is NULL for a stream of a regular context. */
CUresult stream_contexts(CUstream stream, CUcontext *context, CUcontext *green);
void streams_forget(CUcontext context);
void streams_detach(CUcontext green);

/* memory.c */
CUresult memory_allocate(CUcontext context, MemoryKind kind, size_t size, CUdeviceptr *address);

/* pointers.c */
/* For memory that the server placed. */
CUresult pointers_add(CUcontext context, CUdevice device, PlaceKind kind, CUdeviceptr address,
                      size_t size);
void pointers_remove(CUdeviceptr address);
void pointers_forget(CUcontext context);
Place pointer_locate(CUdeviceptr address, size_t size);

/* virtual_memory.c */
/* Returns whether all of the range is mapped. The place is that of its start. */
bool virtual_memory_locate(CUdeviceptr address, size_t size, Place *place);
bool virtual_memory_allows(CUdeviceptr address, size_t size, CUdevice device, int flags);
/* NULL unless the address is reserved. */
const Range *virtual_memory_reservation(CUdeviceptr address);

/* host_memory.c */
bool host_memory_locate(uint64_t address, size_t size, Place *place);
/* The context that registered all of that range, or NULL. */
CUcontext host_memory_owner(uint64_t address, size_t size);
/* The same, for the registration that starts there. */
CUcontext host_memory_registered_at(uint64_t address);
CUresult host_memory_remove(uint64_t address);
void host_memory_forget(CUcontext context);

/* addresses.c */
uint64_t addresses_new_buffer_id(void);
CUresult addresses_take(uint64_t size, uint64_t alignment, uint64_t hint, uint64_t *start);
/* A chunk-aligned range with room for a pool or a graph, however scattered its allocations. */
CUresult addresses_take_for_device(CUdevice device, Range *range);
/* Sets the place to graph memory, if it is all in such a range. */
void addresses_locate(uint64_t address, size_t size, Place *place);
bool addresses_are_taken(uint64_t address);
/* Gives back all of a range but its first `kept` bytes. */
void addresses_shrink(uint64_t start, uint64_t kept);

/* frees.c */
/* Frees memory that the server keeps, once `position` is seen to be reached. */
CUresult frees_add(CUdeviceptr address, Position position);
/* What a synchronisation does: lets go of the memory of the frees that are complete. */
CUresult frees_observe(void);

/* event.c */
CUresult events_record_context(CUevent event, CUcontext context, CUcontext green);
void events_forget(CUcontext context);

/* capture.c */
CUresult capture_begin(CUstream stream, int mode);
CUresult capture_end(CUstream stream, CUgraph *graph);
CUresult capture_status(CUstream stream, int *status);
CUresult capture_health(const Capture *capture);
uint64_t capture_id(const Capture *capture);
/* NULL once that capture has ended. */
Capture *capture_find(uint64_t id);
CUresult capture_join(CUstream stream, Capture *capture, const Ancestry *ancestry);
/* Invalidates the capture, and returns `error`. */
CUresult capture_break(Capture *capture, CUresult error);
void capture_abandon(Capture *capture);
/* Each of these fails, and invalidates the captures at fault, if the call is not allowed now. */
CUresult capture_check_unsafe_call(void);
CUresult capture_check_legacy_use(CUcontext context);
CUresult capture_check_context_wait(CUcontext context);

#endif
