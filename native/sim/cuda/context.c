/* Contexts: making, choosing and destroying them. */
#include "driver.h"

enum { MAX_CONTEXTS = 256 };

/* The first MAX_CARDS are the primary contexts, which is why their handles survive a reset. */
static struct CUctx_st contexts[MAX_CONTEXTS];

static bool is_handle(CUcontext context) {
  uintptr_t offset = (uintptr_t)context - (uintptr_t)contexts;
  return offset < sizeof contexts && offset % sizeof *contexts == 0;
}

static CUresult resolve(CUcontext *context) {
  if (!*context) return context_current(context);
  if (!is_handle(*context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (!(*context)->id) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  if ((*context)->primary) *context = (*context)->primary;
  return CUDA_SUCCESS;
}

/* The lowest free handle: the real driver also reuses that of a destroyed context. */
static CUresult find_unused(CUcontext *unused) {
  for (*unused = contexts + MAX_CARDS; is_handle(*unused); ++*unused) {
    if (!(*unused)->id) return CUDA_SUCCESS;
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult deactivate(CUcontext context) {
  if (!context->id) return CUDA_SUCCESS;
  CUresult result =
      link_call((Request){.kind = REQUEST_DESTROY_CONTEXT, .context = context->id}, NULL);
  events_forget(context);
  streams_forget(context);
  host_memory_forget(context);
  pointers_forget(context);
  for (CUcontext green = contexts; is_handle(green); green++) {
    if (green->primary == context) green->id = 0;
  }
  context->id = 0;
  return result;
}

static CUresult activate(CUcontext context, CUdevice device) {
  Request request = {.kind = REQUEST_CREATE_CONTEXT, .value = device_wants_mps()};
  TRY(device_card(device, &request.card));
  TRY(link_call(request, &context->id));
  context->device = device;
  context->primary = NULL;
  context->spins = false;
  limits_reset(context);
  context->is_primary = context < contexts + MAX_CARDS;
  CUresult result = stream_open(context, true, &context->legacy_stream);
  if (result != CUDA_SUCCESS) deactivate(context);
  return result;
}

static CUresult retain(CUdevice device) {
  TRY(device_card(device, NULL));
  if (!contexts[device].id) TRY(activate(&contexts[device], device));
  contexts[device].retain_count++;
  return CUDA_SUCCESS;
}

static CUresult release(CUdevice device) {
  TRY(device_card(device, NULL));
  if (!contexts[device].retain_count) return CUDA_ERROR_INVALID_CONTEXT;
  return --contexts[device].retain_count ? CUDA_SUCCESS : deactivate(&contexts[device]);
}

CUresult context_create_green(CUdevice device, CUcontext *green) {
  TRY(find_unused(green));
  TRY(retain(device));
  **green = (struct CUctx_st){.id = contexts[device].id, .primary = &contexts[device]};
  return CUDA_SUCCESS;
}

CUresult context_check_green(CUcontext green) {
  if (!is_handle(green) || !green->primary) return CUDA_ERROR_INVALID_CONTEXT;
  return green->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult context_destroy_green(CUcontext green) {
  green->id = 0;
  return release(green->primary->device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER();
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  TRY(retain(device));
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  ENTER();
  return release(device);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  ENTER();
  TRY(device_card(device, NULL));
  return deactivate(&contexts[device]);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  ENTER();
  if (!flags || !active) return CUDA_ERROR_INVALID_VALUE;
  TRY(device_card(device, NULL));
  *flags = 0;
  *active = contexts[device].id != 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
  ENTER();
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  CUcontext unused;
  TRY(find_unused(&unused));
  if (context_stack_is_full()) return CUDA_ERROR_OUT_OF_MEMORY;
  TRY(activate(unused, device));
  unused->spins = (flags & CONTEXT_WAIT_FLAGS) == CONTEXT_SPIN;
  context_push(*context = unused);
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v3(CUcontext *context, void *affinities, int count, unsigned flags,
                        CUdevice device) {
  (void)affinities, (void)count;
  return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
  (void)parameters;
  return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
  ENTER();
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  TRY(resolve(&context));
  if (context->is_primary) return CUDA_ERROR_INVALID_CONTEXT;
  if (context_top() == context) context_pop();
  return deactivate(context);
}

/* There is no cuCtxAttach, so it is always the last user. */
CUresult cuCtxDetach(CUcontext context) {
  return context == context_top() ? cuCtxDestroy_v2(context) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER();
  if (context && !is_handle(context)) return CUDA_ERROR_INVALID_CONTEXT;
  context_pop();
  if (context) context_push(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER();
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  *context = context_top();
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ENTER();
  if (!is_handle(context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (context_stack_is_full()) return CUDA_ERROR_OUT_OF_MEMORY;
  context_push(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  ENTER();
  CUcontext popped = context_pop();
  if (!popped) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = popped;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
  ENTER();
  if (!device) return CUDA_ERROR_INVALID_VALUE;
  TRY(resolve(&context));
  *device = context->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) { return cuCtxGetDevice_v2(device, NULL); }

/* A real context spins by default. Here one must ask to, so that tests leave the CPUs free. */
CUresult cuCtxGetFlags(unsigned *flags) {
  ENTER();
  if (!flags) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  *flags = context->spins ? CONTEXT_SPIN : CONTEXT_BLOCKING_SYNC;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
  ENTER();
  if (!id) return CUDA_ERROR_INVALID_VALUE;
  TRY(resolve(&context));
  *id = context->id;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  ENTER();
  TRY(resolve(&context));
  TRY(capture_check_context_wait(context));
  uint64_t id = context->id;
  TRY(streams_synchronize(context));
  TRY(link_check_health(id));
  return frees_observe();
}

CUresult cuCtxSynchronize(void) { return cuCtxSynchronize_v2(NULL); }

CUresult cuCtxRecordEvent(CUcontext given, CUevent event) {
  ENTER();
  if (!given) return CUDA_ERROR_INVALID_CONTEXT;
  CUcontext context = given;
  TRY(resolve(&context));
  return events_record_context(event, context, given == context ? NULL : given);
}

static CUresult set_peer(CUcontext peer, bool enables) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  if (resolve(&peer) != CUDA_SUCCESS || peer == context) return CUDA_ERROR_INVALID_CONTEXT;
  if (enables && !device_reaches(context->device, peer->device)) {
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  }
  Request request = {
      .kind = REQUEST_SET_PEER, .context = context->id, .address = peer->id, .value = enables};
  return link_call(request, NULL);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return flags ? CUDA_ERROR_INVALID_VALUE : set_peer(peer, true);
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) { return set_peer(peer, false); }
