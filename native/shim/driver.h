/* The real driver's entry points, found at run time: the shim links to no NVIDIA library. */
#ifndef GPUWARDEN_DRIVER_H
#define GPUWARDEN_DRIVER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "cuda_driver.h"
#include "nvml_library.h"

/* Without all of these the shim only forwards. The newest, cuCtxGetId, came with driver 525. */
#define NEEDED_CALLS(CALL)                                        \
  CALL(cuCtxGetCurrent, (CUcontext *))                            \
  CALL(cuCtxGetDevice, (CUdevice *))                              \
  CALL(cuCtxGetId, (CUcontext, unsigned long long *))             \
  CALL(cuCtxPopCurrent_v2, (CUcontext *))                         \
  CALL(cuCtxPushCurrent_v2, (CUcontext))                          \
  CALL(cuDeviceGetAttribute, (int *, int, CUdevice))              \
  CALL(cuDeviceGetUuid, (CUuuid *, CUdevice))                     \
  CALL(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *)) \
  CALL(cuEventCreate, (CUevent *, unsigned))                      \
  CALL(cuEventElapsedTime, (float *, CUevent, CUevent))           \
  CALL(cuEventQuery, (CUevent))                                   \
  CALL(cuStreamGetCtx, (CUstream, CUcontext *))                   \
  CALL(cuStreamIsCapturing, (CUstream, int *))                    \
  CALL(cuThreadExchangeStreamCaptureMode, (int *))

/* Call these through DRIVER_TRY. Without one, some memory is only seen later, through NVML, or
 * streams keep their priorities, or there are no fences and the tenant is paused. */
#define OPTIONAL_CALLS(CALL)                                                      \
  CALL(cuCtxFromGreenCtx, (CUcontext *, void *))                                  \
  CALL(cuCtxGetFlags, (unsigned *))                                               \
  CALL(cuCtxGetLimit, (size_t *, int))                                            \
  CALL(cuCtxGetStreamPriorityRange, (int *, int *))                               \
  CALL(cuCtxSetFlags, (unsigned))                                                 \
  CALL(cuDeviceGetGraphMemAttribute, (CUdevice, int, void *))                     \
  CALL(cuFuncGetAttribute, (int *, int, CUfunction))                              \
  CALL(cuGraphChildGraphNodeGetGraph, (CUgraphNode, CUgraph *))                   \
  CALL(cuGraphGetNodes, (CUgraph, CUgraphNode *, size_t *))                       \
  CALL(cuGraphMemAllocNodeGetParams, (CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS *)) \
  CALL(cuGraphNodeGetType, (CUgraphNode, int *))                                  \
  CALL(cuKernelGetAttribute, (int *, int, void *, CUdevice))                      \
  CALL(cuMemHostGetDevicePointer_v2, (CUdeviceptr *, void *, unsigned))           \
  CALL(cuMemHostRegister_v2, (void *, size_t, unsigned))                          \
  CALL(cuStreamGetId, (CUstream, unsigned long long *))                           \
  CALL(cuStreamGetFlags, (CUstream, unsigned *))                                  \
  CALL(cuStreamGetPriority, (CUstream, int *))                                    \
  CALL(cuStreamQuery, (CUstream))                                                 \
  CALL(cuStreamSetAttribute, (CUstream, int, const void *))

/* Without all of these, memory stays on the card. The newest, cuCtxRecordEvent, came with driver
 * 555.
 */
#define SWAP_CALLS(CALL)                                                                      \
  CALL(cuCtxRecordEvent, (CUcontext, CUevent))                                                \
  CALL(cuEventDestroy_v2, (CUevent))                                                          \
  CALL(cuMemAddressFree, (CUdeviceptr, size_t))                                               \
  CALL(cuMemAddressReserve, (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)) \
  CALL(cuMemHostUnregister, (void *))                                                         \
  CALL(cuMemImportFromShareableHandle, (CUmemGenericAllocationHandle *, void *, int))         \
  CALL(cuStreamCreate, (CUstream *, unsigned))

#define DRIVER_TRY(name, ...) (driver.name ? driver.name(__VA_ARGS__) : CUDA_ERROR_NOT_FOUND)

/* The members are atomic because several threads may fill them at once, with the same values. A
 * lock here could deadlock against the dynamic loader's. */
struct driver {
#define CALL(name, parameters) int(*_Atomic name) parameters;
  NEEDED_CALLS(CALL)
  OPTIONAL_CALLS(CALL)
  SWAP_CALLS(CALL)
  CALL(nvmlDeviceGetHandleByUUID, (const char *, nvmlDevice_t *))
  CALL(nvmlDeviceGetUUID, (nvmlDevice_t, char *, unsigned))
#undef CALL
#define HOOK(name, parameters, ...) int(*_Atomic name) parameters;
#define LAUNCH HOOK
#define NVML_HOOK HOOK
#include "hooks.def"
  atomic_bool loaded, complete, can_swap, nvml_loaded;
};

extern struct driver driver;

bool driver_find(bool may_load);
bool nvml_find(bool may_load);

/* False until the program itself has loaded libcuda. */
static inline bool driver_present(void) { return driver.loaded || driver_find(false); }

/* For a call to one of our exports, which may have displaced a stub that would load libcuda. */
static inline bool driver_load(void) { return driver.loaded || driver_find(true); }

/* Also true of a stream that the driver does not know. */
static inline bool driver_is_capturing(CUstream stream) {
  int status;
  return driver.cuStreamIsCapturing(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Even a query can break a graph capture, unless it is made between these two. */
static inline int driver_relax(void) {
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

static inline void driver_restore(int mode) { driver.cuThreadExchangeStreamCaptureMode(&mode); }

/* Sanitizer runtimes call dlsym before they are ready to run instrumented code. */
#define RUNS_EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *(*lookup_function)(void *handle, const char *name);

/* The C library's dlsym, beneath ours. */
lookup_function next_dlsym(void);
void *real_dlsym(void *handle, const char *name);

#endif
