/* The names of status codes. */
#include "api.h"

#define STATUS(code, text) {code, #code, text}

static const struct {
  CUresult code;
  const char *name, *text;
} statuses[] = {
    STATUS(CUDA_SUCCESS, "no error"),
    STATUS(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    STATUS(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    STATUS(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    STATUS(CUDA_ERROR_DEVICE_UNAVAILABLE, "the simulator has stopped"),
    STATUS(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    STATUS(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    STATUS(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    STATUS(CUDA_ERROR_UNSUPPORTED_LIMIT, "limit is not supported"),
    STATUS(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    STATUS(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    STATUS(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    STATUS(CUDA_ERROR_NOT_READY, "device not ready"),
    STATUS(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    STATUS(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    STATUS(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    STATUS(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory is not registered"),
    STATUS(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is not supported"),
    STATUS(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    STATUS(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access has not been enabled"),
    STATUS(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    STATUS(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the capture would depend on uncaptured work"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    STATUS(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
    STATUS(CUDA_ERROR_INVALID_RESOURCE_TYPE, "invalid type of resource"),
    STATUS(CUDA_ERROR_STREAM_DETACHED, "the stream's green context is destroyed"),
};

static CUresult describe(CUresult error, bool by_name, const char **description) {
  if (!description) return CUDA_ERROR_INVALID_VALUE;
  *description = NULL;
  for (size_t i = 0; i < COUNT(statuses); i++) {
    if (statuses[i].code == error) *description = by_name ? statuses[i].name : statuses[i].text;
  }
  return *description ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **name) { return describe(error, true, name); }

CUresult cuGetErrorString(CUresult error, const char **text) {
  return describe(error, false, text);
}
