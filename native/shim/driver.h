/* The real driver's entry points, found at run time: the shim links to no NVIDIA library. */
#ifndef GPUWARDEN_DRIVER_H
#define GPUWARDEN_DRIVER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "cuda_driver.h"

/* What the gate itself calls. The newest, cuCtxGetId, came with driver 525. */
#define GATE_CALLS(CALL)                                \
  CALL(cuCtxGetCurrent, (CUcontext *))                  \
  CALL(cuCtxGetDevice, (CUdevice *))                    \
  CALL(cuCtxGetId, (CUcontext, unsigned long long *))   \
  CALL(cuCtxPopCurrent_v2, (CUcontext *))               \
  CALL(cuCtxPushCurrent_v2, (CUcontext))                \
  CALL(cuDeviceGetUuid, (CUuuid *, CUdevice))           \
  CALL(cuEventCreate, (CUevent *, unsigned))            \
  CALL(cuEventDestroy_v2, (CUevent))                    \
  CALL(cuEventElapsedTime, (float *, CUevent, CUevent)) \
  CALL(cuEventQuery, (CUevent))                         \
  CALL(cuEventRecord, (CUevent, CUstream))              \
  CALL(cuStreamGetCtx, (CUstream, CUcontext *))         \
  CALL(cuStreamIsCapturing, (CUstream, int *))          \
  CALL(cuThreadExchangeStreamCaptureMode, (int *))

/* The members are atomic because several threads may fill them at once, with the same values. A
 * lock here could deadlock against the dynamic loader's. */
struct driver {
#define CALL(name, parameters) CUresult(*_Atomic name) parameters;
  GATE_CALLS(CALL)
#undef CALL
#define HOOK(name, parameters, ...) CUresult(*_Atomic name) parameters;
#define LAUNCH HOOK
#include "hooks.def"
  atomic_bool loaded;
  atomic_bool can_gate;
};

extern struct driver driver;

bool driver_find(bool may_load);

/* False until the program itself has loaded libcuda. */
static inline bool driver_present(void) { return driver.loaded || driver_find(false); }

/* For a call to one of our exports, which may have displaced a stub that would load libcuda. */
static inline bool driver_load(void) { return driver.loaded || driver_find(true); }

/* The C library's dlsym, beneath ours. */
void *real_dlsym(void *handle, const char *name);

#endif
