/* cuGetProcAddress. */
#include <string.h>

#include "driver.h"

enum { FLAG_LEGACY_STREAM = 1, FLAG_PER_THREAD_STREAM = 2 };
enum { OUTCOME_FOUND, OUTCOME_UNKNOWN_NAME, OUTCOME_VERSION_TOO_LOW };

#define ENTRY(name, suffix, since) {#name, since, name##suffix, name##suffix}
#define PTSZ(name, suffix, since) {#name, since, name##suffix, name##suffix##_ptsz}
#define PTDS(name, suffix, since) {#name, since, name##suffix, name##suffix##_ptds}

/* The versions of one name are in rising order. */
static const struct {
  const char *name;
  int since;
  void *legacy, *per_thread;
} entry_points[] = {
    ENTRY(cuInit, , 2000),
    ENTRY(cuDriverGetVersion, , 2020),
    ENTRY(cuGetErrorName, , 6000),
    ENTRY(cuGetErrorString, , 6000),
    ENTRY(cuGetProcAddress, , 11030),
    ENTRY(cuGetProcAddress, _v2, 12000),
    ENTRY(cuDeviceGet, , 2000),
    ENTRY(cuDeviceGetCount, , 2000),
    ENTRY(cuDeviceGetName, , 2000),
    ENTRY(cuDeviceGetUuid, , 9020),
    ENTRY(cuDeviceGetUuid, _v2, 11040),
    ENTRY(cuDeviceTotalMem, _v2, 3020),
    ENTRY(cuDeviceGetAttribute, , 2000),
    ENTRY(cuDevicePrimaryCtxRetain, , 7000),
    ENTRY(cuDevicePrimaryCtxRelease, _v2, 11000),
    ENTRY(cuDevicePrimaryCtxReset, _v2, 11000),
    ENTRY(cuDevicePrimaryCtxGetState, , 7000),
    ENTRY(cuCtxCreate, _v2, 3020),
    ENTRY(cuCtxCreate, _v3, 11040),
    ENTRY(cuCtxCreate, _v4, 12050),
    ENTRY(cuCtxDestroy, _v2, 4000),
    ENTRY(cuCtxDetach, , 2000),
    ENTRY(cuCtxSetCurrent, , 4000),
    ENTRY(cuCtxGetCurrent, , 4000),
    ENTRY(cuCtxPushCurrent, _v2, 4000),
    ENTRY(cuCtxPopCurrent, _v2, 4000),
    ENTRY(cuCtxGetDevice, , 2000),
    ENTRY(cuCtxGetDevice, _v2, 13000),
    ENTRY(cuCtxGetFlags, , 7000),
    ENTRY(cuCtxGetId, , 12000),
    ENTRY(cuCtxGetLimit, , 3010),
    ENTRY(cuCtxSetLimit, , 3010),
    ENTRY(cuCtxGetStreamPriorityRange, , 5050),
    ENTRY(cuCtxSynchronize, , 2000),
    ENTRY(cuCtxSynchronize, _v2, 13000),
    ENTRY(cuDeviceGetDevResource, , 12040),
    ENTRY(cuDevSmResourceSplitByCount, , 12040),
    ENTRY(cuDevResourceGenerateDesc, , 12040),
    ENTRY(cuGreenCtxCreate, , 12040),
    ENTRY(cuGreenCtxDestroy, , 12040),
    ENTRY(cuCtxFromGreenCtx, , 12040),
    ENTRY(cuStreamGetGreenCtx, , 12040),
    ENTRY(cuGreenCtxStreamCreate, , 12050),
    ENTRY(cuStreamCreate, , 2000),
    ENTRY(cuStreamCreateWithPriority, , 5050),
    ENTRY(cuStreamDestroy, _v2, 4000),
    PTSZ(cuStreamQuery, , 2000),
    PTSZ(cuStreamSynchronize, , 2000),
    PTSZ(cuStreamGetCtx, , 9020),
    PTSZ(cuStreamGetCtx, _v2, 12050),
    PTSZ(cuStreamGetId, , 12000),
    PTSZ(cuStreamGetFlags, , 5050),
    PTSZ(cuStreamGetPriority, , 5050),
    PTSZ(cuStreamGetAttribute, , 11000),
    PTSZ(cuStreamSetAttribute, , 11000),
    PTSZ(cuStreamWaitEvent, , 3020),
    ENTRY(cuEventCreate, , 2000),
    ENTRY(cuEventDestroy, _v2, 4000),
    PTSZ(cuEventRecord, , 2000),
    ENTRY(cuEventQuery, , 2000),
    ENTRY(cuEventSynchronize, , 2000),
    ENTRY(cuEventElapsedTime, , 2000),
    ENTRY(cuEventElapsedTime, _v2, 12080),
    ENTRY(cuModuleLoadData, , 2000),
    ENTRY(cuModuleGetFunction, , 2000),
    ENTRY(cuModuleUnload, , 2000),
    ENTRY(cuFuncGetAttribute, , 2020),
    PTSZ(cuLaunchKernel, , 4000),
    PTSZ(cuLaunchCooperativeKernel, , 9000),
    PTSZ(cuLaunchKernelEx, , 11060),
    PTSZ(cuStreamBeginCapture, _v2, 10010),
    PTSZ(cuStreamEndCapture, , 10000),
    PTSZ(cuStreamIsCapturing, , 10000),
    ENTRY(cuThreadExchangeStreamCaptureMode, , 10010),
    ENTRY(cuGraphGetNodes, , 10000),
    ENTRY(cuGraphNodeGetType, , 10000),
    ENTRY(cuGraphInstantiateWithFlags, , 11040),
    ENTRY(cuGraphDestroy, , 10000),
    ENTRY(cuGraphExecDestroy, , 10000),
    PTSZ(cuGraphUpload, , 11010),
    PTSZ(cuGraphLaunch, , 10000),
    ENTRY(cuMemAlloc, _v2, 3020),
    ENTRY(cuMemFree, _v2, 3020),
    ENTRY(cuMemGetInfo, _v2, 3020),
    ENTRY(cuMemAllocPitch, _v2, 3020),
    ENTRY(cuMemAllocManaged, , 6000),
    ENTRY(cuArrayCreate, _v2, 3020),
    ENTRY(cuArray3DCreate, _v2, 3020),
    ENTRY(cuArrayDestroy, , 2000),
    ENTRY(cuMipmappedArrayCreate, , 5000),
    ENTRY(cuMipmappedArrayDestroy, , 5000),
    ENTRY(cuMemAddressReserve, , 10020),
    ENTRY(cuMemAddressFree, , 10020),
    ENTRY(cuMemGetAllocationGranularity, , 10020),
    ENTRY(cuMemCreate, , 10020),
    ENTRY(cuMemRelease, , 10020),
    ENTRY(cuMemMap, , 10020),
    ENTRY(cuMemUnmap, , 10020),
    ENTRY(cuMemSetAccess, , 10020),
    ENTRY(cuMemRetainAllocationHandle, , 11000),
    PTSZ(cuMemAllocAsync, , 11020),
    PTSZ(cuMemAllocFromPoolAsync, , 11020),
    PTSZ(cuMemFreeAsync, , 11020),
    ENTRY(cuMemPoolCreate, , 11020),
    ENTRY(cuMemPoolDestroy, , 11020),
    ENTRY(cuMemPoolTrimTo, , 11020),
    ENTRY(cuMemPoolGetAttribute, , 11020),
    ENTRY(cuMemPoolSetAttribute, , 11020),
    ENTRY(cuDeviceGetDefaultMemPool, , 11020),
    ENTRY(cuDeviceGetMemPool, , 11020),
    ENTRY(cuDeviceSetMemPool, , 11020),
    ENTRY(cuMemGetDefaultMemPool, , 13000),
    ENTRY(cuGraphMemAllocNodeGetParams, , 11040),
    ENTRY(cuGraphMemFreeNodeGetParams, , 11040),
    ENTRY(cuDeviceGetGraphMemAttribute, , 11040),
    ENTRY(cuDeviceGraphMemTrim, , 11040),
    ENTRY(cuMemHostRegister, _v2, 6050),
    ENTRY(cuMemHostUnregister, , 4000),
    ENTRY(cuMemHostGetDevicePointer, _v2, 3020),
    PTSZ(cuStreamBatchMemOp, _v2, 11070),
    PTSZ(cuStreamWaitValue32, _v2, 11070),
    PTSZ(cuStreamWriteValue32, _v2, 11070),
    PTDS(cuMemcpy, , 4000),
    PTSZ(cuMemcpyAsync, , 4000),
    PTDS(cuMemcpyDtoD, _v2, 3020),
    PTSZ(cuMemcpyDtoDAsync, _v2, 3020),
    PTDS(cuMemcpyPeer, , 4000),
    PTSZ(cuMemcpyPeerAsync, , 4000),
    PTDS(cuMemcpyDtoH, _v2, 3020),
    PTSZ(cuMemcpyDtoHAsync, _v2, 3020),
    PTDS(cuMemcpyHtoD, _v2, 3020),
    PTSZ(cuMemcpyHtoDAsync, _v2, 3020),
    PTDS(cuMemsetD8, _v2, 3020),
    PTSZ(cuMemsetD8Async, , 3020),
    PTDS(cuMemsetD32, _v2, 3020),
    PTSZ(cuMemsetD32Async, , 3020),
    ENTRY(cuPointerGetAttribute, , 4000),
    ENTRY(cuPointerGetAttributes, , 7000),
    ENTRY(cuMemGetAddressRange, _v2, 3020),
    ENTRY(cuMemGetAccess, , 10020),
    ENTRY(cuMemGetAllocationPropertiesFromHandle, , 10020),
    ENTRY(cuMemExportToShareableHandle, , 10020),
    ENTRY(cuMemImportFromShareableHandle, , 10020),
    ENTRY(cuMemPoolSetAccess, , 11020),
    ENTRY(cuIpcGetMemHandle, , 4010),
    ENTRY(cuIpcOpenMemHandle, _v2, 11000),
    ENTRY(cuIpcCloseMemHandle, , 4010),
    ENTRY(cuDeviceCanAccessPeer, , 4000),
    ENTRY(cuCtxEnablePeerAccess, , 4000),
    ENTRY(cuCtxDisablePeerAccess, , 4000),
    ENTRY(cuCtxRecordEvent, , 12050),
    ENTRY(cuCheckpointProcessGetState, , 12080),
    ENTRY(cuCheckpointProcessLock, , 12080),
    ENTRY(cuCheckpointProcessCheckpoint, , 12080),
    ENTRY(cuCheckpointProcessRestore, , 12080),
    ENTRY(cuCheckpointProcessUnlock, , 12080),
};

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *outcome) {
  if (!name || !function || version > DRIVER_VERSION || flags > FLAG_PER_THREAD_STREAM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  bool is_known = false;
  *function = NULL;
  for (size_t i = 0; i < COUNT(entry_points); i++) {
    if (strcmp(entry_points[i].name, name) != 0) continue;
    is_known = true;
    if (entry_points[i].since > version) break;
    *function =
        flags == FLAG_PER_THREAD_STREAM ? entry_points[i].per_thread : entry_points[i].legacy;
  }
  if (outcome) {
    *outcome = is_known ? OUTCOME_VERSION_TOO_LOW : OUTCOME_UNKNOWN_NAME;
    if (*function) *outcome = OUTCOME_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
  TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
