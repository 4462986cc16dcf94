/* The entry points that take, use and give back memory. The types have cuda.h's layouts, under
 * names that cuda_driver.h will not come to use. */
#ifndef GPUWARDEN_SIM_MEMORY_API_H
#define GPUWARDEN_SIM_MEMORY_API_H

#include "api.h"

typedef struct Array Array;
typedef struct Pool Pool;
typedef unsigned long long MemoryHandle;

enum { LOCATION_DEVICE = 1, LOCATION_HOST, LOCATION_HOST_NUMA, LOCATION_HOST_NUMA_CURRENT };
enum { LOCATION_DOMAIN = 6, DOMAINS = 2 }; /* Its id has a byte for the device, then the domain. */
enum { ALLOCATION_PINNED = 1, ALLOCATION_MANAGED };

typedef struct {
  int type, id;
} MemoryLocation;

typedef struct {
  MemoryLocation location;
  int flags;
} AccessDescriptor;

typedef struct {
  int type, handle_types;
  MemoryLocation location;
  void *win32_metadata;
  unsigned char flags[8];
} AllocationProperties;

typedef struct {
  int type, handle_types;
  MemoryLocation location;
  void *win32_attributes;
  size_t max_size;
  unsigned short usage;
  unsigned char reserved[54];
} PoolProperties;

typedef struct {
  PoolProperties properties;
  const AccessDescriptor *access;
  size_t access_count, size;
  CUdeviceptr address;
} AllocationNodeParameters;

typedef struct {
  size_t width, height;
  int format;
  unsigned channels;
} ArrayShape;

typedef struct {
  size_t width, height, depth;
  int format;
  unsigned channels, flags;
} Array3dShape;

typedef struct {
  uint64_t store, unused[7];
} IpcHandle;

/* The 32-bit members of CUstreamBatchMemOpParams. */
typedef struct {
  int type;
  CUdeviceptr address;
  uint32_t value, value_high;
  unsigned flags;
  uint64_t unused[2];
} WordOperation;

#pragma GCC visibility push(default)

CUresult cuMemHostRegister_v2(void *host, size_t size, unsigned flags);
CUresult cuMemHostUnregister(void *host);
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *device, void *host, unsigned flags);
/* Not NVIDIA's: how many waits and writes this process has queued, for tests. */
unsigned cuSimCountWordOperations(void);
WITH_PTSZ(cuStreamBatchMemOp_v2, CUstream stream, unsigned count, WordOperation *operations,
          unsigned flags);
WITH_PTSZ(cuStreamWaitValue32_v2, CUstream stream, CUdeviceptr address, uint32_t value,
          unsigned flags);
WITH_PTSZ(cuStreamWriteValue32_v2, CUstream stream, CUdeviceptr address, uint32_t value,
          unsigned flags);

WITH_PTDS(cuMemcpy, CUdeviceptr to, CUdeviceptr from, size_t size);
WITH_PTSZ(cuMemcpyAsync, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
WITH_PTDS(cuMemcpyDtoD_v2, CUdeviceptr to, CUdeviceptr from, size_t size);
WITH_PTSZ(cuMemcpyDtoDAsync_v2, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
WITH_PTDS(cuMemcpyPeer, CUdeviceptr to, CUcontext theirs, CUdeviceptr from, CUcontext ours,
          size_t size);
WITH_PTSZ(cuMemcpyPeerAsync, CUdeviceptr to, CUcontext theirs, CUdeviceptr from, CUcontext ours,
          size_t size, CUstream stream);
WITH_PTDS(cuMemcpyDtoH_v2, void *to, CUdeviceptr from, size_t size);
WITH_PTSZ(cuMemcpyDtoHAsync_v2, void *to, CUdeviceptr from, size_t size, CUstream stream);
WITH_PTDS(cuMemcpyHtoD_v2, CUdeviceptr to, const void *from, size_t size);
WITH_PTSZ(cuMemcpyHtoDAsync_v2, CUdeviceptr to, const void *from, size_t size, CUstream stream);
WITH_PTDS(cuMemsetD8_v2, CUdeviceptr to, unsigned char byte, size_t count);
WITH_PTSZ(cuMemsetD8Async, CUdeviceptr to, unsigned char byte, size_t count, CUstream stream);
WITH_PTDS(cuMemsetD32_v2, CUdeviceptr to, unsigned word, size_t count);
WITH_PTSZ(cuMemsetD32Async, CUdeviceptr to, unsigned word, size_t count, CUstream stream);
CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address);
CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values,
                                CUdeviceptr address);

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size);
CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes);
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);

CUresult cuArrayCreate_v2(Array **array, const ArrayShape *shape);
CUresult cuArray3DCreate_v2(Array **array, const Array3dShape *shape);
CUresult cuArrayDestroy(Array *array);
CUresult cuMipmappedArrayCreate(Array **array, const Array3dShape *shape, unsigned levels);
CUresult cuMipmappedArrayDestroy(Array *array);

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags);
CUresult cuMemAddressFree(CUdeviceptr address, size_t size);
CUresult cuMemGetAllocationGranularity(size_t *granularity, const AllocationProperties *properties,
                                       int option);
CUresult cuMemCreate(MemoryHandle *handle, size_t size, const AllocationProperties *properties,
                     unsigned long long flags);
CUresult cuMemRelease(MemoryHandle handle);
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, MemoryHandle handle,
                  unsigned long long flags);
CUresult cuMemUnmap(CUdeviceptr address, size_t size);
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const AccessDescriptor *descriptors,
                        size_t count);
CUresult cuMemRetainAllocationHandle(MemoryHandle *handle, void *address);
CUresult cuMemGetAccess(unsigned long long *flags, const MemoryLocation *location,
                        CUdeviceptr address);
CUresult cuMemGetAllocationPropertiesFromHandle(AllocationProperties *properties,
                                                MemoryHandle handle);
CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address);

CUresult cuMemExportToShareableHandle(void *descriptor, MemoryHandle handle, int type,
                                      unsigned long long flags);
CUresult cuMemImportFromShareableHandle(MemoryHandle *handle, void *shared, int type);
CUresult cuIpcGetMemHandle(IpcHandle *handle, CUdeviceptr address);
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, IpcHandle handle, unsigned flags);
CUresult cuIpcCloseMemHandle(CUdeviceptr address);

WITH_PTSZ(cuMemAllocAsync, CUdeviceptr *address, size_t size, CUstream stream);
WITH_PTSZ(cuMemAllocFromPoolAsync, CUdeviceptr *address, size_t size, Pool *pool, CUstream stream);
WITH_PTSZ(cuMemFreeAsync, CUdeviceptr address, CUstream stream);
CUresult cuMemPoolCreate(Pool **pool, const PoolProperties *properties);
CUresult cuMemPoolDestroy(Pool *pool);
CUresult cuMemPoolTrimTo(Pool *pool, size_t kept_bytes);
CUresult cuMemPoolGetAttribute(Pool *pool, int attribute, void *value);
CUresult cuMemPoolSetAttribute(Pool *pool, int attribute, void *value);
CUresult cuMemPoolSetAccess(Pool *pool, const AccessDescriptor *descriptors, size_t count);
CUresult cuDeviceGetDefaultMemPool(Pool **pool, CUdevice device);
CUresult cuDeviceGetMemPool(Pool **pool, CUdevice device);
CUresult cuDeviceSetMemPool(CUdevice device, Pool *pool);
CUresult cuMemGetDefaultMemPool(Pool **pool, MemoryLocation *location, int type);

CUresult cuGraphMemAllocNodeGetParams(Node *node, AllocationNodeParameters *parameters);
CUresult cuGraphMemFreeNodeGetParams(Node *node, CUdeviceptr *address);
CUresult cuDeviceGetGraphMemAttribute(CUdevice device, int attribute, void *value);
CUresult cuDeviceGraphMemTrim(CUdevice device);

#pragma GCC visibility pop

#endif
