#include "hooks.h"

#include <string.h>

#include "accounts/slice.h"
#include "driver.h"
#include "gate/copies.h"
#include "gate/gate.h"
#include "gate/waits.h"
#include "link.h"
#include "memory/memory.h"
#include "own_cards.h"
#include "swap/drain.h"
#include "swap/pool_cache.h"
#include "swap/swap.h"

/* Ask the driver first and swap only an address that we wrap: its choice of version, its status and
 * its answer for unknown names then all stand. */
static CUresult swap_answer(CUresult result, void **out) {
  if (result == CUDA_SUCCESS && out && *out) *out = hooks_swap(*out);
  return result;
}

static CUresult connect_after(CUresult result) {
  if (result == CUDA_SUCCESS) link_limits();
  return result;
}

/* A launch can take memory: a graph's allocations, or a larger stack for every thread. */
static bool reserve_for(const struct launch *launch, struct pending_allocation *pending) {
  return launch->graph ? graphs_reserve(launch->graph, launch->stream, pending)
                       : overhead_reserve(launch->kernel, launch->stream, pending);
}

static void settle_for(const struct launch *launch, const struct pending_allocation *pending,
                       CUresult result) {
  if (launch->graph) {
    graphs_settle(launch->graph, pending, result);
  } else {
    overhead_settle(pending, result);
  }
}

static bool gate_is_on(void) { return driver.complete && link_limits() & GW_HAS_GATE; }

static CUstream before_destroy(CUstream stream) {
  gate_forget_stream(stream, gate_is_on());
  if (stream != CU_STREAM_PER_THREAD) drain_capture_ended(stream);
  return frees_forget(stream);
}

static CUresult count_entry(CUresult result, CUstream stream) {
  if (result == CUDA_SUCCESS && gate_is_on()) waits_count_entry(stream);
  return result;
}

static CUresult after_destroy(CUresult result, CUcontext context) {
  if (result == CUDA_SUCCESS) context_drop(context);
  return contexts_after_destroy(result, context);
}

static CUresult after_release(CUresult result, CUdevice device, bool was_reset) {
  if (result == CUDA_SUCCESS && driver.complete &&
      (was_reset || !contexts_primary_is_active(device))) {
    context_drop_primary(device, contexts_is_primary);
  }
  return contexts_released(result, device, was_reset);
}

static CUresult destroy_green(void *green) {
  CUcontext context = NULL;
  if (gate_is_on() && !DRIVER_TRY(cuCtxFromGreenCtx, &context, green)) waits_for_context(context);
  CUresult result = driver.cuGreenCtxDestroy(green);
  if (result == CUDA_SUCCESS) context_drop(context);
  return result;
}

#define WAIT(call, at_gate) \
  swap_waited(gate_is_on() ? (at_gate, waits_end(POOLS_MAY_SHRINK(call))) : POOLS_MAY_SHRINK(call))

#define TRIM(call, pool, keep) (pool_cache_trim(pool, keep), POOLS_MAY_SHRINK(call))

#define AFTER_TOUCHING(call, function, ...) function(TOUCHING(call), __VA_ARGS__)

#define MAY_END_CONTEXT(call, function, ...)      \
  ({                                              \
    swap_context_may_end();                       \
    CUresult ended = function(call, __VA_ARGS__); \
    swap_context_may_end_no_more();               \
    ended;                                        \
  })

/* It destroys the current context, unless that has been attached to. */
static CUresult detach(CUcontext context) {
  CUcontext current = context;
  swap_context_may_end();
  CUresult result = driver.cuCtxDetach(context);
  if (result == CUDA_SUCCESS && driver.complete) driver.cuCtxGetCurrent(&current);
  if (current != context) after_destroy(result, context);
  swap_context_may_end_no_more();
  return result;
}

#define BEGIN_CAPTURE(call, stream)                      \
  TOUCHING(({                                            \
    struct entry capture = drain_capture_begins(stream); \
    drain_capture_began(call, capture);                  \
  }))

/* `peer_call` is the same copy, between the contexts of `crossing`. */
#define OR_ACROSS(call, peer_call, to, from, stream)                   \
  ({                                                                   \
    struct crossing crossing;                                          \
    swap_copy_crosses(to, from, stream, &crossing) ? peer_call : call; \
  })

/* A capture that has been invalidated ends with an error. */
#define END_CAPTURE(call, stream)                                              \
  ({                                                                           \
    bool was_open = driver_is_capturing(stream);                               \
    CUresult ended = call;                                                     \
    if (was_open && !driver_is_capturing(stream)) drain_capture_ended(stream); \
    ended;                                                                     \
  })

#define AT_GATE(is_on, call, description)   \
  ({                                        \
    struct launch gated = {0};              \
    if (is_on) {                            \
      gated = description;                  \
      gate_enter(&gated);                   \
    }                                       \
    CUresult queued = call;                 \
    if (gated.context) gate_leave(&gated);  \
    if (queued && is_on) waits_end(queued); \
    queued;                                 \
  })

#define GATED(call, description) TOUCHING(AT_GATE(gate_is_on(), call, description))

#define LAUNCHED(call, description)                                     \
  ({                                                                    \
    struct launch launch = describe_launch description;                 \
    struct pending_allocation pending = {0};                            \
    CUresult launched = CUDA_ERROR_OUT_OF_MEMORY;                       \
    if (!(limits & GW_HAS_CAP) || reserve_for(&launch, &pending)) {     \
      launched = TOUCHING(AT_GATE(limits & GW_HAS_GATE, call, launch)); \
      if (pending.card) settle_for(&launch, &pending, launched);        \
    }                                                                   \
    launched;                                                           \
  })

#define RETURN_WITH_ROOM(call)                                                         \
  for (int64_t since = 0;;) {                                                          \
    CUresult answer = call;                                                            \
    if (answer != CUDA_ERROR_OUT_OF_MEMORY || !slice_try_again(&since)) return answer; \
  }

#define EXPORT __attribute__((visibility("default")))
#define REQUIRE(name)                                    \
  if (!driver_load()) return CUDA_ERROR_NOT_INITIALIZED; \
  if (!driver.name) return CUDA_ERROR_NOT_FOUND

#define HOOK(name, parameters, result) \
  EXPORT CUresult name parameters {    \
    REQUIRE(name);                     \
    RETURN_WITH_ROOM(result)           \
  }
#define NVML_HOOK(name, parameters, result)                      \
  EXPORT nvmlReturn_t name parameters {                          \
    if (!nvml_find(true)) return NVML_ERROR_LIBRARY_NOT_FOUND;   \
    return driver.name ? result : NVML_ERROR_FUNCTION_NOT_FOUND; \
  }
#define LAUNCH(name, parameters, arguments, description)                             \
  EXPORT CUresult name parameters {                                                  \
    REQUIRE(name);                                                                   \
    uint64_t limits = link_limits();                                                 \
    calls_count();                                                                   \
    if ((!limits && !door_in_use) || !driver.complete) return driver.name arguments; \
    RETURN_WITH_ROOM(LAUNCHED(driver.name arguments, description))                   \
  }
#include "hooks.def"

void *hooks_find(const char *symbol) {
#define HOOK(name, ...) \
  if (strcmp(symbol, #name) == 0) return (void *)name;
#define LAUNCH HOOK
#define NVML_HOOK HOOK
#include "hooks.def"
  return NULL;
}

void *hooks_swap(void *function) {
  if (!function) return NULL;
#define HOOK(name, ...) \
  if (function == (void *)driver.name) return (void *)name;
#define LAUNCH HOOK
#define NVML_HOOK HOOK
#include "hooks.def"
  return function;
}
