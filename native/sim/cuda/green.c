/* Green contexts. Their work runs in the primary context, at the speed of the whole card. */
#include "driver.h"

enum { RESOURCE_MULTIPROCESSORS = 1, PARTITION_ALIGNMENT = 8 };
enum { FLAG_DEFAULT_STREAM = 1 };

/* Nothing depends on what a descriptor holds, so there is only one. */
static struct ResourceDescriptor {
  char unused;
} the_descriptor;

static DeviceResource with_multiprocessors(unsigned count) {
  return (DeviceResource){.type = RESOURCE_MULTIPROCESSORS,
                          .count = count,
                          .least = PARTITION_ALIGNMENT,
                          .alignment = PARTITION_ALIGNMENT};
}

CUresult cuDeviceGetDevResource(CUdevice device, DeviceResource *resource, int type) {
  ENTER();
  if (!resource) return CUDA_ERROR_INVALID_VALUE;
  if (type != RESOURCE_MULTIPROCESSORS) return CUDA_ERROR_INVALID_RESOURCE_TYPE;
  uint64_t count;
  TRY(device_multiprocessors(device, &count));
  *resource = with_multiprocessors(count);
  return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(DeviceResource *groups, unsigned *count,
                                     const DeviceResource *whole, DeviceResource *remainder,
                                     unsigned flags, unsigned least) {
  (void)flags;
  ENTER();
  if (!count || !whole || least > whole->count) return CUDA_ERROR_INVALID_VALUE;
  if (whole->type != RESOURCE_MULTIPROCESSORS) return CUDA_ERROR_INVALID_RESOURCE_TYPE;
  unsigned total = whole->count, each = round_up(MAX(least, 1), PARTITION_ALIGNMENT);
  *count = groups ? MIN(*count, total / each) : total / each;
  for (unsigned i = 0; groups && i < *count; i++) groups[i] = with_multiprocessors(each);
  if (remainder) *remainder = with_multiprocessors(total - *count * each);
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(ResourceDescriptor **descriptor, DeviceResource *resources,
                                   unsigned count) {
  ENTER();
  if (!descriptor || !resources || !count) return CUDA_ERROR_INVALID_VALUE;
  for (unsigned i = 0; i < count; i++) {
    if (resources[i].type != RESOURCE_MULTIPROCESSORS) return CUDA_ERROR_INVALID_RESOURCE_TYPE;
  }
  *descriptor = &the_descriptor;
  return CUDA_SUCCESS;
}

/* A green context's handle differs from that of the context which stands for it. */
static GreenContext *handle_of(CUcontext green) {
  return green ? (GreenContext *)((char *)green + 1) : NULL;
}

static CUresult resolve(GreenContext *handle, CUcontext *green) {
  *green = (CUcontext)((uintptr_t)handle - 1);
  return context_check_green(*green);
}

CUresult cuGreenCtxCreate(GreenContext **handle, ResourceDescriptor *descriptor, CUdevice device,
                          unsigned flags) {
  ENTER();
  if (!handle || descriptor != &the_descriptor || flags > FLAG_DEFAULT_STREAM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  CUcontext green;
  TRY(context_create_green(device, &green));
  *handle = handle_of(green);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(GreenContext *handle) {
  ENTER();
  CUcontext green;
  TRY(resolve(handle, &green));
  streams_detach(green);
  return context_destroy_green(green);
}

CUresult cuCtxFromGreenCtx(CUcontext *context, GreenContext *handle) {
  ENTER();
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  CUcontext green;
  TRY(resolve(handle, &green));
  *context = green;
  return CUDA_SUCCESS;
}

static CUresult open_stream(CUstream *stream, GreenContext *handle) {
  ENTER();
  CUcontext green;
  TRY(resolve(handle, &green));
  TRY(stream_open(green->primary, false, stream));
  (*stream)->green = green;
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, GreenContext *handle, unsigned flags,
                                int priority) {
  if (!stream || flags != STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  TRY(open_stream(stream, handle));
  return cuStreamSetAttribute(*stream, STREAM_ATTRIBUTE_PRIORITY, &priority);
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, GreenContext **handle) {
  ENTER();
  CUcontext regular, green;
  TRY(stream_contexts(stream, &regular, &green));
  if (context) *context = regular;
  if (handle) *handle = handle_of(green);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream stream, GreenContext **handle) {
  return handle ? cuStreamGetCtx_v2(stream, NULL, handle) : CUDA_ERROR_INVALID_VALUE;
}
