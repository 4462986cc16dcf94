/* The _ptsz entry points, in which a null stream is the calling thread's default stream. */
#include "api.h"
#include "memory_api.h"

static CUstream or_per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

CUresult cuStreamQuery_ptsz(CUstream stream) { return cuStreamQuery(or_per_thread(stream)); }

CUresult cuStreamSynchronize_ptsz(CUstream stream) {
  return cuStreamSynchronize(or_per_thread(stream));
}

CUresult cuStreamGetCtx_ptsz(CUstream stream, CUcontext *context) {
  return cuStreamGetCtx(or_per_thread(stream), context);
}

CUresult cuStreamGetCtx_v2_ptsz(CUstream stream, CUcontext *context, GreenContext **green) {
  return cuStreamGetCtx_v2(or_per_thread(stream), context, green);
}

CUresult cuStreamGetId_ptsz(CUstream stream, unsigned long long *id) {
  return cuStreamGetId(or_per_thread(stream), id);
}

CUresult cuStreamGetFlags_ptsz(CUstream stream, unsigned *flags) {
  return cuStreamGetFlags(or_per_thread(stream), flags);
}

CUresult cuStreamGetPriority_ptsz(CUstream stream, int *priority) {
  return cuStreamGetPriority(or_per_thread(stream), priority);
}

CUresult cuStreamGetAttribute_ptsz(CUstream stream, int attribute, void *value) {
  return cuStreamGetAttribute(or_per_thread(stream), attribute, value);
}

CUresult cuStreamSetAttribute_ptsz(CUstream stream, int attribute, const void *value) {
  return cuStreamSetAttribute(or_per_thread(stream), attribute, value);
}

CUresult cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
  return cuStreamWaitEvent(or_per_thread(stream), event, flags);
}

CUresult cuEventRecord_ptsz(CUevent event, CUstream stream) {
  return cuEventRecord(event, or_per_thread(stream));
}

CUresult cuLaunchKernel_ptsz(LAUNCH_PARAMETERS, void **extra) {
  return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                        or_per_thread(stream), arguments, extra);
}

CUresult cuLaunchCooperativeKernel_ptsz(LAUNCH_PARAMETERS) {
  return cuLaunchCooperativeKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                   shared_bytes, or_per_thread(stream), arguments);
}

CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction function, void **arguments,
                               void **extra) {
  if (!config) return CUDA_ERROR_INVALID_VALUE;
  CUlaunchConfig resolved = *config;
  resolved.hStream = or_per_thread(config->hStream);
  return cuLaunchKernelEx(&resolved, function, arguments, extra);
}

CUresult cuGraphUpload_ptsz(CUgraphExec executable, CUstream stream) {
  return cuGraphUpload(executable, or_per_thread(stream));
}

CUresult cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream) {
  return cuGraphLaunch(executable, or_per_thread(stream));
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, int mode) {
  return cuStreamBeginCapture_v2(or_per_thread(stream), mode);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
  return cuStreamEndCapture(or_per_thread(stream), graph);
}

CUresult cuStreamIsCapturing_ptsz(CUstream stream, int *status) {
  return cuStreamIsCapturing(or_per_thread(stream), status);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
  return cuMemAllocAsync(address, size, or_per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, Pool *pool,
                                      CUstream stream) {
  return cuMemAllocFromPoolAsync(address, size, pool, or_per_thread(stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
  return cuMemFreeAsync(address, or_per_thread(stream));
}

CUresult cuStreamBatchMemOp_v2_ptsz(CUstream stream, unsigned count, WordOperation *operations,
                                    unsigned flags) {
  return cuStreamBatchMemOp_v2(or_per_thread(stream), count, operations, flags);
}

CUresult cuStreamWaitValue32_v2_ptsz(CUstream stream, CUdeviceptr address, uint32_t value,
                                     unsigned flags) {
  return cuStreamWaitValue32_v2(or_per_thread(stream), address, value, flags);
}

CUresult cuStreamWriteValue32_v2_ptsz(CUstream stream, CUdeviceptr address, uint32_t value,
                                      unsigned flags) {
  return cuStreamWriteValue32_v2(or_per_thread(stream), address, value, flags);
}
