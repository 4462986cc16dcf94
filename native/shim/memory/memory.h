/* What the table of hooks calls, for each route to device memory. A function whose first argument
 * is a result is told what the driver has answered, and returns it. */
#ifndef GPUWARDEN_MEMORY_H
#define GPUWARDEN_MEMORY_H

#include "books.h"
#include "driver.h"
#include "table.h"

/* claims.c. A claim that does not fit is tried again once idle pools have been trimmed, as a full
 * card would do, and is then counted as a refusal. One with no card always fits. */
bool memory_claim(const struct claim *claim);
bool memory_reclaim(struct card *card); /* true if it is worth trying again */
void memory_forget_all(void);           /* for the child of a fork */

/* holdings.c: memory that ends with its context, and pools' pointers. All need the books' lock. */
enum holding_kind { HOLDING_PLAIN, HOLDING_MANAGED, HOLDING_POOLED, HOLDING_ARRAY };
/* Takes the fields singly, since copying a struct that was just written stalls the processor. */
void holdings_add(enum holding_kind kind, uint64_t key, int64_t size, void *owner,
                  struct card *card);
void holdings_put_back(const struct entry *holding);
/* Takes it off the books, and gives the memory that goes with it as a claim. */
bool holdings_take(uint64_t key, bool is_array, struct entry *holding, struct claim *claim);
void holdings_drop(bool (*has_ended)(const struct entry *, void *), void *argument);
void holdings_forget_all(void);
#define PAGE_BYTES (2 * MEBIBYTE)

/* linear.c */
CUresult linear_allocate(CUdeviceptr *out, size_t size);
CUresult linear_allocate_pitched(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                                 unsigned element);
CUresult linear_allocate_managed(CUdeviceptr *out, size_t size, unsigned flags);
CUresult linear_free(CUdeviceptr address);
CUresult linear_free_async(CUdeviceptr address, CUstream stream);

/* frees.c */
void frees_note(CUstream stream);
bool frees_await(void);                 /* false if there was nothing to wait for */
CUstream frees_forget(CUstream stream); /* NULL stands for all */
void frees_forget_all(void);

/* arrays.c */
CUresult arrays_create_2d(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape);
CUresult arrays_create_3d(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape);
CUresult arrays_create_mipmapped(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                 unsigned levels);
CUresult arrays_destroy(void *array, bool mipmapped);

/* vmm.c */
CUresult vmm_create(CUmemGenericAllocationHandle *out, size_t size,
                    const CUmemAllocationProp *properties, unsigned long long flags);
CUresult vmm_release(CUmemGenericAllocationHandle handle);
CUresult vmm_mapped(CUresult result, CUdeviceptr address, size_t size,
                    CUmemGenericAllocationHandle handle);
CUresult vmm_unmap(CUdeviceptr address, size_t size);
CUresult vmm_retained(CUresult result, const CUmemGenericAllocationHandle *handle, void *address);
void vmm_forget_all(void);

/* pools.c and pool_allocation.c */
CUresult pools_allocate(CUdeviceptr *out, size_t size, CUstream stream);
CUresult pools_allocate_from(CUdeviceptr *out, size_t size, CUmemoryPool handle, CUstream stream);
CUresult pools_found(CUresult result, const CUmemoryPool *handle, const CUmemLocation *location,
                     int type);
CUresult pools_found_on(CUresult result, const CUmemoryPool *handle, CUdevice device);
CUresult pools_created(CUresult result, const CUmemoryPool *handle,
                       const CUmemPoolProps *properties);
CUresult pools_destroy(CUmemoryPool handle);
bool pools_begin_shrinking(void); /* false, with nothing begun, if no pool holds memory */
CUresult pools_end_shrinking(CUresult result);
#define POOLS_MAY_SHRINK(call) (pools_begin_shrinking() ? pools_end_shrinking(call) : (call))
/* Pools and graphs take memory in chunks of this size, at aligned addresses. */
enum { CHUNK_SHIFT = 25 };
#define CHUNK_BYTES (INT64_C(1) << CHUNK_SHIFT)

/* graphs.c */
CUresult graphs_instantiated(CUresult result, const CUgraphExec *executable, CUgraph graph);
CUresult graphs_updated(CUresult result, CUgraphExec executable, CUgraph graph);
bool graphs_claim(CUgraphExec executable, CUstream stream, struct claim *claim);
bool graphs_claim_upload(CUgraph graph, const void *parameters, struct claim *claim);
CUresult graphs_settle(CUgraphExec executable, const struct claim *claim, CUresult result);
CUresult graphs_upload(CUgraphExec executable, CUstream stream);
CUresult graphs_destroy(CUgraphExec executable);
CUresult graphs_trim(CUdevice device);
bool graphs_reclaim(struct card *card); /* true if that freed anything */
void graphs_forget_all(void);
#define MAY_UPLOAD(call, executable, graph, parameters)                              \
  ({                                                                                 \
    struct claim upload = {0};                                                       \
    graphs_claim_upload(graph, parameters, &upload)                                  \
        ? graphs_settle(NULL, &upload, graphs_instantiated(call, executable, graph)) \
        : CUDA_ERROR_OUT_OF_MEMORY;                                                  \
  })

/* contexts.c */
CUresult contexts_retain(CUcontext *out, CUdevice device);
bool contexts_claim(CUdevice device, struct claim *claim);
CUresult contexts_created(CUresult result, const CUcontext *context, const struct claim *claim);
CUresult contexts_after_destroy(CUresult result, CUcontext context);
CUresult contexts_released(CUresult result, CUdevice device, bool was_reset);
void contexts_forget_all(void);
#define NEW_CONTEXT(call, context, device)                                 \
  ({                                                                       \
    struct claim room = {0};                                               \
    contexts_claim(device, &room) ? contexts_created(call, context, &room) \
                                  : CUDA_ERROR_OUT_OF_MEMORY;              \
  })

/* overhead.c */
int64_t overhead_threads(const struct card *card); /* how many the card can run at once */
bool overhead_claim(CUfunction kernel, CUstream stream, struct claim *claim);
CUresult overhead_settle(const struct claim *claim, CUresult result);
CUresult overhead_set_limit(int limit, size_t value);
CUresult overhead_changed(CUresult result);
void overhead_forget_kernels(void);

/* report.c */
CUresult report_info(CUresult result, size_t *unused, size_t *total);
CUresult report_total(CUresult result, size_t *total, CUdevice device);
nvmlReturn_t report_nvml(nvmlDevice_t device, nvmlMemory_t *out);
nvmlReturn_t report_nvml_v2(nvmlDevice_t device, nvmlMemory_v2_t *out);

#endif
