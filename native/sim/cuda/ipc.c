/* Sharing plain memory with other processes. */
#include <stdlib.h>

#include "driver.h"

enum { LAZY_ENABLE_PEER_ACCESS = 1 };

typedef struct Opened {
  struct Opened *next;
  uint64_t store, context_id, count;
  CUdeviceptr address;
} Opened;

static Opened *opened; /* Those of a destroyed context stay, and match nothing. */

CUresult cuIpcGetMemHandle(IpcHandle *handle, CUdeviceptr address) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  Place place = pointer_locate(address, 1);
  if (!handle || place.kind != PLACE_PLAIN) return CUDA_ERROR_INVALID_VALUE;
  uint64_t store;
  TRY(link_call((Request){.kind = REQUEST_SHARE, .address = place.range.start}, &store));
  *handle = (IpcHandle){.store = store};
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, IpcHandle handle, unsigned flags) {
  ENTER();
  if (!address || flags > LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  Opened *entry = opened;
  while (entry && (entry->store != handle.store || entry->context_id != context->id)) {
    entry = entry->next;
  }
  if (!entry) {
    Request request = {.kind = REQUEST_OPEN_SHARED,
                       .context = context->id,
                       .address = handle.store,
                       .value = flags};
    Imported imported;
    TRY(link_transfer(request, NULL, &imported, sizeof imported));
    CUdevice device = device_of_unit(imported.unit);
    if (device == NO_DEVICE) device = context->device;
    TRY(pointers_add(context, device, PLACE_IMPORTED, imported.name, imported.size));
    if (!(entry = malloc(sizeof *entry))) return CUDA_ERROR_OUT_OF_MEMORY;
    *entry = (Opened){opened, handle.store, context->id, 0, imported.name};
    opened = entry;
  }
  entry->count++;
  *address = entry->address;
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  ENTER();
  Place place = pointer_locate(address, 1);
  if (place.kind != PLACE_IMPORTED) return CUDA_ERROR_INVALID_VALUE;
  for (Opened **link = &opened; *link; link = &(*link)->next) {
    Opened *entry = *link;
    if (entry->address != address || entry->context_id != place.context->id) continue;
    if (--entry->count) return CUDA_SUCCESS;
    *link = entry->next;
    free(entry);
    pointers_remove(address);
    TRY(streams_synchronize(place.context));
    return link_call((Request){.kind = REQUEST_FREE, .address = address}, NULL);
  }
  return CUDA_ERROR_INVALID_VALUE;
}
