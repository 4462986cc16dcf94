/* The entry points of the simulated libcuda.so.1, as cuda.h declares them. */
#ifndef GPUWARDEN_SIM_API_H
#define GPUWARDEN_SIM_API_H

#include "protocol.h"
#include "status.h"

typedef unsigned long long CUdeviceptr;
typedef struct CUgraph_st *CUgraph;
typedef struct CUmod_st *CUmodule;
typedef struct Node Node;
typedef struct GreenContext GreenContext;
typedef struct ResourceDescriptor ResourceDescriptor;

/* CUdevResource, with the members for multiprocessors. */
typedef struct {
  int type;
  unsigned char internal[92];
  unsigned count, least, alignment, unused[7];
  void *next;
} DeviceResource;

typedef struct {
  unsigned timeout_ms, reserved;
  uint64_t more_reserved[7];
} LockArguments;

#define LAUNCH_PARAMETERS                                                                   \
  CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
      unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments

/* Declares a function and its twin for the per-thread default stream. */
#define WITH_PTSZ(name, ...)  \
  CUresult name(__VA_ARGS__); \
  CUresult name##_ptsz(__VA_ARGS__)
#define WITH_PTDS(name, ...)  \
  CUresult name(__VA_ARGS__); \
  CUresult name##_ptds(__VA_ARGS__)

#pragma GCC visibility push(default)

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorName(CUresult error, const char **name);
CUresult cuGetErrorString(CUresult error, const char **text);
CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *outcome);

CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGetName(char *name, int size, CUdevice device);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device);
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device);
CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device);

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device);
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device);
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active);
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v3(CUcontext *context, void *affinities, int count, unsigned flags,
                        CUdevice device);
CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device);
CUresult cuCtxDestroy_v2(CUcontext context);
CUresult cuCtxDetach(CUcontext context);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxGetDevice(CUdevice *device);
CUresult cuCtxGetFlags(unsigned *flags);
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context);
CUresult cuCtxGetId(CUcontext context, unsigned long long *id);
CUresult cuCtxGetLimit(size_t *value, int limit);
CUresult cuCtxSetLimit(int limit, size_t value);
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest);
CUresult cuCtxSynchronize(void);
CUresult cuCtxSynchronize_v2(CUcontext context);
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer);
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags);
CUresult cuCtxDisablePeerAccess(CUcontext peer);

CUresult cuCheckpointProcessGetState(int pid, int *state);
CUresult cuCheckpointProcessLock(int pid, LockArguments *arguments);
CUresult cuCheckpointProcessCheckpoint(int pid, void *arguments);
CUresult cuCheckpointProcessRestore(int pid, void *arguments);
CUresult cuCheckpointProcessUnlock(int pid, void *arguments);

CUresult cuDeviceGetDevResource(CUdevice device, DeviceResource *resource, int type);
CUresult cuDevSmResourceSplitByCount(DeviceResource *groups, unsigned *count,
                                     const DeviceResource *whole, DeviceResource *remainder,
                                     unsigned flags, unsigned least);
CUresult cuDevResourceGenerateDesc(ResourceDescriptor **descriptor, DeviceResource *resources,
                                   unsigned count);
CUresult cuGreenCtxCreate(GreenContext **green, ResourceDescriptor *descriptor, CUdevice device,
                          unsigned flags);
CUresult cuGreenCtxDestroy(GreenContext *green);
CUresult cuCtxFromGreenCtx(CUcontext *context, GreenContext *green);
CUresult cuGreenCtxStreamCreate(CUstream *stream, GreenContext *green, unsigned flags,
                                int priority);
CUresult cuStreamGetGreenCtx(CUstream stream, GreenContext **green);

CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority);
CUresult cuStreamDestroy_v2(CUstream stream);
WITH_PTSZ(cuStreamQuery, CUstream stream);
WITH_PTSZ(cuStreamSynchronize, CUstream stream);
WITH_PTSZ(cuStreamGetCtx, CUstream stream, CUcontext *context);
WITH_PTSZ(cuStreamGetCtx_v2, CUstream stream, CUcontext *context, GreenContext **green);
WITH_PTSZ(cuStreamGetId, CUstream stream, unsigned long long *id);
WITH_PTSZ(cuStreamGetFlags, CUstream stream, unsigned *flags);
WITH_PTSZ(cuStreamGetPriority, CUstream stream, int *priority);
WITH_PTSZ(cuStreamGetAttribute, CUstream stream, int attribute, void *value);
WITH_PTSZ(cuStreamSetAttribute, CUstream stream, int attribute, const void *value);
WITH_PTSZ(cuStreamWaitEvent, CUstream stream, CUevent event, unsigned flags);

CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventDestroy_v2(CUevent event);
WITH_PTSZ(cuEventRecord, CUevent event, CUstream stream);
CUresult cuEventQuery(CUevent event);
CUresult cuEventSynchronize(CUevent event);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end);

CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuModuleUnload(CUmodule module);
CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function);
WITH_PTSZ(cuLaunchKernel, LAUNCH_PARAMETERS, void **extra);
WITH_PTSZ(cuLaunchCooperativeKernel, LAUNCH_PARAMETERS);
WITH_PTSZ(cuLaunchKernelEx, const CUlaunchConfig *config, CUfunction function, void **arguments,
          void **extra);

WITH_PTSZ(cuStreamBeginCapture_v2, CUstream stream, int mode);
WITH_PTSZ(cuStreamEndCapture, CUstream stream, CUgraph *graph);
WITH_PTSZ(cuStreamIsCapturing, CUstream stream, int *status);
CUresult cuThreadExchangeStreamCaptureMode(int *mode);
CUresult cuGraphGetNodes(CUgraph graph, Node **nodes, size_t *count);
CUresult cuGraphNodeGetType(Node *node, int *type);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags);
CUresult cuGraphDestroy(CUgraph graph);
CUresult cuGraphExecDestroy(CUgraphExec executable);
WITH_PTSZ(cuGraphUpload, CUgraphExec executable, CUstream stream);
WITH_PTSZ(cuGraphLaunch, CUgraphExec executable, CUstream stream);

#pragma GCC visibility pop

#endif
