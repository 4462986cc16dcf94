/* A context's limits. Only the stack size costs memory. */
#include "driver.h"

enum { LIMIT_STACK_SIZE, MAX_STACK_BYTES = 512 << 10 };

void limits_reset(CUcontext context) {
  static const size_t defaults[LIMIT_COUNT] = {1024, 8650752, 8 << 20}; /* Stack, printf, heap. */
  for (int i = 0; i < LIMIT_COUNT; i++) context->limits[i] = defaults[i];
}

/* Every thread that the card can hold at once has a stack. */
static CUresult resize_stacks(CUcontext context, size_t bytes) {
  if (bytes > MAX_STACK_BYTES) return CUDA_ERROR_INVALID_VALUE;
  uint64_t multiprocessors;
  TRY(device_multiprocessors(context->device, &multiprocessors));
  uint64_t growth =
      (bytes - context->limits[LIMIT_STACK_SIZE]) * multiprocessors * THREADS_PER_MULTIPROCESSOR;
  TRY(link_call((Request){.kind = REQUEST_CHARGE, .context = context->id, .size = growth}, NULL));
  context->limits[LIMIT_STACK_SIZE] = bytes;
  return CUDA_SUCCESS;
}

CUresult limits_fit_stack(CUcontext context, size_t local_bytes) {
  if (local_bytes <= context->limits[LIMIT_STACK_SIZE]) return CUDA_SUCCESS;
  return resize_stacks(context, local_bytes);
}

CUresult cuCtxGetLimit(size_t *value, int limit) {
  ENTER();
  if (!value) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  if (limit < 0 || limit >= LIMIT_COUNT) return CUDA_ERROR_UNSUPPORTED_LIMIT;
  *value = context->limits[limit];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(int limit, size_t value) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  if (limit < 0 || limit >= LIMIT_COUNT) return CUDA_ERROR_UNSUPPORTED_LIMIT;
  TRY(capture_check_unsafe_call());
  if (limit == LIMIT_STACK_SIZE) return resize_stacks(context, value);
  context->limits[limit] = value;
  return CUDA_SUCCESS;
}
