/* What the table of hooks calls, for each route to device memory. A function whose first argument
 * is a result is told what the driver has answered, and returns it. */
#ifndef GPUWARDEN_MEMORY_H
#define GPUWARDEN_MEMORY_H

#include "accounts/charges.h"
#include "accounts/table.h"
#include "driver.h"

/* room.c. An allocation that does not fit is tried again once idle pools have been trimmed, as a
 * full card would do, and is then counted as a refusal. One with no card always fits. */
bool room_reserve(const struct pending_allocation *pending);
bool room_reclaim(struct card *card); /* true if it is worth trying again */

/* allocations.c: memory that ends with its context, and pools' pointers. All need charges_lock. */
enum allocation_kind { ALLOCATION_PLAIN, ALLOCATION_MANAGED, ALLOCATION_POOLED, ALLOCATION_ARRAY };
/* Takes the fields singly, since copying a struct that was just written stalls the processor. */
void allocations_add(enum allocation_kind kind, uint64_t key, int64_t size, void *owner,
                     struct card *card);
void allocations_put_back(const struct entry *allocation);
/* Forgets it, and gives the memory that goes with it as a pending allocation. */
bool allocations_take(uint64_t key, bool is_array, struct entry *allocation,
                      struct pending_allocation *pending);
void allocations_drop(bool (*has_ended)(const struct entry *, void *), void *argument);
void allocations_forget_all(void);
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
struct card *pools_card(CUmemoryPool handle);
CUresult pools_destroy(CUmemoryPool handle);
bool pools_begin_shrinking(void); /* false, with nothing begun, if no pool holds memory */
CUresult pools_end_shrinking(CUresult result);
#define POOLS_MAY_SHRINK(call) (pools_begin_shrinking() ? pools_end_shrinking(call) : (call))
/* Pools and graphs take memory in chunks of this size, at aligned addresses. */
enum { CHUNK_SHIFT = 25 };
#define CHUNK_BYTES (INT64_C(1) << CHUNK_SHIFT)

/* graph_store.c */
extern atomic_bool graph_store_in_use; /* set once any graph allocates */
/* Asks the driver what the store holds, and returns by how much that has risen. Needs the lock. */
int64_t graph_store_restate(struct card *card);
CUresult graph_store_trim(CUdevice device);
bool graph_store_reclaim(struct card *card); /* true if that freed anything */

/* graphs.c */
CUresult graphs_instantiated(CUresult result, const CUgraphExec *executable, CUgraph graph);
CUresult graphs_updated(CUresult result, CUgraphExec executable, CUgraph graph);
bool graphs_reserve(CUgraphExec executable, CUstream stream, struct pending_allocation *pending);
bool graphs_reserve_upload(CUgraph graph, const void *parameters,
                           struct pending_allocation *pending);
CUresult graphs_settle(CUgraphExec executable, const struct pending_allocation *pending,
                       CUresult result);
CUresult graphs_upload(CUgraphExec executable, CUstream stream);
CUresult graphs_destroy(CUgraphExec executable);
void graphs_forget_all(void);
#define MAY_UPLOAD(call, executable, graph, parameters)                                        \
  ({                                                                                           \
    struct pending_allocation upload = {0};                                                    \
    graphs_reserve_upload(graph, parameters, &upload)                                          \
        ? graphs_settle(NULL, &upload, graphs_instantiated(TOUCHING(call), executable, graph)) \
        : CUDA_ERROR_OUT_OF_MEMORY;                                                            \
  })

/* contexts.c */
CUresult contexts_retain(CUcontext *out, CUdevice device);
bool contexts_reserve(CUdevice device, struct pending_allocation *pending);
CUresult contexts_created(CUresult result, const CUcontext *context,
                          const struct pending_allocation *pending);
CUresult contexts_after_destroy(CUresult result, CUcontext context);
bool contexts_primary_is_active(CUdevice device);
bool contexts_is_primary(CUcontext context);
CUresult contexts_released(CUresult result, CUdevice device, bool was_reset);
void contexts_forget_all(void);
#define NEW_CONTEXT(call, context, device)                                   \
  ({                                                                         \
    struct pending_allocation room = {0};                                    \
    contexts_reserve(device, &room) ? contexts_created(call, context, &room) \
                                    : CUDA_ERROR_OUT_OF_MEMORY;              \
  })

/* overhead.c */
int64_t overhead_threads(const struct card *card); /* how many the card can run at once */
bool overhead_reserve(CUfunction kernel, CUstream stream, struct pending_allocation *pending);
CUresult overhead_settle(const struct pending_allocation *pending, CUresult result);
CUresult overhead_set_limit(int limit, size_t value);
CUresult overhead_changed(CUresult result);
void overhead_forget_kernels(void);

/* report.c */
CUresult report_info(CUresult result, size_t *unused, size_t *total);
CUresult report_total(CUresult result, size_t *total, CUdevice device);
nvmlReturn_t report_nvml(nvmlDevice_t device, nvmlMemory_t *out);
nvmlReturn_t report_nvml_v2(nvmlDevice_t device, nvmlMemory_v2_t *out);

/* utilization.c */
nvmlReturn_t utilization_rates(nvmlDevice_t device, nvmlUtilization_t *out);
nvmlReturn_t utilization_samples(nvmlDevice_t device, int kind, unsigned long long since, int *type,
                                 unsigned *count, nvmlSample_t *out);

/* processes.c */
typedef nvmlReturn_t (*list_function)(nvmlDevice_t device, unsigned *count, void *out);
nvmlReturn_t processes_list(list_function list, size_t entry_size, nvmlDevice_t device,
                            unsigned *count, void *out);
nvmlReturn_t processes_details(nvmlDevice_t device, nvmlProcessDetailList_v1_t *list);
nvmlReturn_t processes_samples(nvmlDevice_t device, nvmlProcessUtilizationSample_t *out,
                               unsigned *count, unsigned long long since);
nvmlReturn_t processes_sample_info(nvmlDevice_t device, nvmlProcessesUtilizationInfo_v1_t *info);

/* smi_table.c */
nvmlReturn_t smi_table_get(const void **out, const void *id);

#endif
