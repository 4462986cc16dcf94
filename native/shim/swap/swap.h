/* What the hooks and the memory cap call.
 *
 * Large allocations are regions (regions.h) of blocks (blocks.h). To swap out, the mover waits
 * until no graph is being captured, shuts the door (door.h), drains the queued work, and copies and
 * releases block by block. A kernel on one card can reach another's memory, so a process has one
 * door. Waits and frees do not pass it, so a swapped program can exit without coming back.
 *
 * A call that finds the door shut brings all the memory back, once the broker has given room on
 * every card. The host keeps the contents until the last block is back, so a wake-up that stalls
 * can release what it took and try again.
 *
 * Locks are taken in this order: the door's key, the lifetimes of contexts, the blocks, the
 * accounts. No thread holds one, or is inside the door, while it waits for room. So two tenants
 * that both grow cannot deadlock: either can be swapped out while it waits.
 *
 * No real card has yet confirmed that the driver answers each pointer query for virtual memory,
 * that a graph's copy nodes hold addresses and not pages, that mapping one block does not wait for
 * others' copies, or that cuMemcpyPeer reaches virtual memory with no peer access.
 *
 * Swap lies beneath the accounts: a function here that is named for a driver's call stands in for
 * it, and passes on whatever is not swappable. */
#ifndef GPUWARDEN_SWAP_H
#define GPUWARDEN_SWAP_H

#include "accounts/charges.h"
#include "calls.h"
#include "door.h"
#include "driver.h"
#include "link.h"

/* mover.c */
bool swap_start(void);
bool swap_is_on(struct card *card); /* for new allocations */
void swap_forget_mover(void);
/* After a call by which a graphics API comes to run the process's work. */
CUresult swap_reached_unseen(CUresult result);
extern atomic_bool swap_is_exiting;

/* wake.c. On success the caller is inside the door. */
CUresult swap_wake(void);

/* For a call that could touch swapped memory. */
#define TOUCHING(call)                                                             \
  ({                                                                               \
    bool has_door = door_in_use || (link_limits() & GW_HAS_SWAP && swap_start());  \
    calls_count();                                                                 \
    CUresult touched = has_door && !door_try_enter() ? swap_wake() : CUDA_SUCCESS; \
    has_door &= !touched;                                                          \
    if (!touched) touched = (call);                                                \
    if (has_door) door_leave();                                                    \
    touched;                                                                       \
  })

/* plain.c */
CUresult swap_allocate(struct card *card, CUdeviceptr *out, size_t size);
CUresult swap_allocate_pitched(struct card *card, CUdeviceptr *out, size_t *pitch, size_t width,
                               size_t height, unsigned element);
CUresult swap_free(CUdeviceptr address);
CUresult swap_free_async(CUdeviceptr address, CUstream stream);
CUresult swap_peer_enabled(CUresult result, CUcontext peer);
CUresult swap_pool_access_set(CUresult result, struct card *card, const CUmemAccessDesc *access,
                              size_t count);
CUresult swap_waited(CUresult result); /* A wait gives back what was freed on a stream. */
bool swap_reclaim(struct card *card);  /* true if that freed anything */
/* Brackets for a call that may end a context, so that nothing of it is used meanwhile. */
void swap_context_may_end(void);
void swap_context_may_end_no_more(void);
/* Between those two. NULL is the primary context. */
void swap_context_ended(struct card *card, CUcontext context);

/* handles.c */
CUresult swap_create(struct card *card, CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags);
CUresult swap_release(CUmemGenericAllocationHandle handle);
CUresult swap_map(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult swap_unmap(CUdeviceptr address, size_t size);
CUresult swap_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                         size_t count);
CUresult swap_retain(CUmemGenericAllocationHandle *out, void *address);
/* These two give the driver's handle, and need the door. Shared memory stays on the card. */
CUmemGenericAllocationHandle swap_real_handle(CUmemGenericAllocationHandle handle);
CUmemGenericAllocationHandle swap_shared_handle(CUmemGenericAllocationHandle handle);
void swap_forget_handles(void);

/* pointers.c */
CUresult swap_get_attribute(void *out, int attribute, CUdeviceptr address);
CUresult swap_get_attributes(unsigned count, int *attributes, void **out, CUdeviceptr address);
CUresult swap_set_attribute(const void *value, int attribute, CUdeviceptr address);
CUresult swap_get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address);
CUdeviceptr swap_shared_range(CUdeviceptr address, size_t size); /* It needs the door. */

/* crossings.c. True if the copy must be made as one between those contexts. It needs the door. */
struct crossing {
  CUcontext target, source;
};
bool swap_copy_crosses(CUdeviceptr to, CUdeviceptr from, CUstream stream, struct crossing *out);

/* ipc.c */
CUresult swap_ipc_export(CUipcMemHandle *out, CUdeviceptr address);
bool swap_ipc_is_ours(const CUipcMemHandle *handle);
CUresult swap_ipc_open(CUdeviceptr *out, const CUipcMemHandle *handle);
CUresult swap_ipc_close(CUdeviceptr address);
void swap_ipc_forget(void);

#endif
