/* Stream priorities. They are only stored, since all the streams of a context run at once. */
#include "driver.h"

/* An H200's range. A lower number goes first. */
enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

static int clamped(int priority) { return MAX(GREATEST_PRIORITY, MIN(priority, LEAST_PRIORITY)); }

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  if (least) *least = LEAST_PRIORITY;
  if (greatest) *greatest = GREATEST_PRIORITY;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  TRY(cuStreamCreate(stream, flags));
  return cuStreamSetAttribute(*stream, STREAM_ATTRIBUTE_PRIORITY, &priority);
}

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
  return cuStreamGetAttribute(stream, STREAM_ATTRIBUTE_PRIORITY, priority);
}

CUresult cuStreamGetAttribute(CUstream stream, int attribute, void *value) {
  ENTER();
  if (!value || attribute != STREAM_ATTRIBUTE_PRIORITY) return CUDA_ERROR_INVALID_VALUE;
  TRY(stream_resolve(&stream));
  *(int *)value = stream->priority;
  return CUDA_SUCCESS;
}

CUresult cuStreamSetAttribute(CUstream stream, int attribute, const void *value) {
  ENTER();
  if (!value || attribute != STREAM_ATTRIBUTE_PRIORITY) return CUDA_ERROR_INVALID_VALUE;
  TRY(stream_resolve(&stream));
  stream->priority = clamped(*(const int *)value);
  return CUDA_SUCCESS;
}
