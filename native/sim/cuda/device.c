/* cuInit, and what a process can ask of a device. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { ATTRIBUTE_MULTIPROCESSOR_COUNT = 16, ATTRIBUTE_MPS_ENABLED = 133 };

static int visible_cards[MAX_CARDS];
static int visible_count;

CUresult cuInit(unsigned flags) {
  static CUresult outcome;
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  __attribute__((cleanup(driver_unlock))) CUresult entered = driver_lock();
  if (entered == CUDA_SUCCESS) return outcome;
  int card_count;
  TRY(link_open(&card_count));
  return outcome = visible_choose(card_count, visible_cards, &visible_count);
}

CUresult cuDriverGetVersion(int *version) {
  if (!version) return CUDA_ERROR_INVALID_VALUE;
  *version = DRIVER_VERSION;
  return CUDA_SUCCESS;
}

bool device_wants_mps(void) { return getenv(MPS_VARIABLE) != NULL; }

CUresult device_card(CUdevice device, int *card) {
  if (device < 0 || device >= visible_count) return CUDA_ERROR_INVALID_DEVICE;
  if (card) *card = visible_cards[device];
  return CUDA_SUCCESS;
}

CUresult device_card_or_host(CUdevice device, int *card) {
  *card = -1;
  return device == NO_DEVICE ? CUDA_SUCCESS : device_card(device, card);
}

CUdevice device_of_unit(int unit) {
  for (CUdevice device = 0; device < visible_count; device++) {
    if (visible_cards[device] == unit) return device;
  }
  return NO_DEVICE;
}

bool device_reaches(CUdevice device, CUdevice peer) {
  return device != peer && !is_instance(visible_cards[device]) && !is_instance(visible_cards[peer]);
}

CUresult device_of_access(const AccessDescriptor *descriptor, CUdevice *device) {
  int flags = descriptor->flags;
  if (flags && flags != ACCESS_READ && flags != ACCESS_READ_WRITE) return CUDA_ERROR_INVALID_VALUE;
  return device_locate(descriptor->location, device);
}

CUresult device_set_access(CUdevice device, uint64_t address, int flags) {
  if (device == NO_DEVICE) return CUDA_SUCCESS;
  Request request = {.kind = REQUEST_SET_ACCESS, .address = address, .value = flags};
  TRY(device_card(device, &request.card));
  return link_call(request, NULL);
}

CUresult device_memory(CUdevice device, CardMemory *memory) {
  Request request = {.kind = REQUEST_CARD_MEMORY};
  TRY(device_card(device, &request.card));
  TRY(link_transfer(request, NULL, memory, sizeof *memory));
  memory->total -= memory->reserved;
  return CUDA_SUCCESS;
}

CUresult device_locate(MemoryLocation location, CUdevice *device) {
  if (location.type == LOCATION_DOMAIN) {
    if ((location.id >> 8 & 0xff) >= DOMAINS) return CUDA_ERROR_INVALID_VALUE;
    location = (MemoryLocation){LOCATION_DEVICE, location.id & 0xff};
  }
  if (location.type < LOCATION_DEVICE || location.type > LOCATION_HOST_NUMA_CURRENT) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *device = location.type == LOCATION_DEVICE ? location.id : NO_DEVICE;
  return location.type == LOCATION_DEVICE ? device_card(*device, NULL) : CUDA_SUCCESS;
}

CUresult device_charge(CUdevice device, int64_t bytes) {
  if (device == NO_DEVICE || !bytes) return CUDA_SUCCESS;
  Request request = {.kind = REQUEST_CHARGE, .size = bytes};
  TRY(device_card(device, &request.card));
  return link_call(request, NULL);
}

CUresult device_multiprocessors(CUdevice device, uint64_t *count) {
  Request request = {.kind = REQUEST_MULTIPROCESSORS};
  TRY(device_card(device, &request.card));
  return link_call(request, count);
}

CUresult cuDeviceGetCount(int *count) {
  ENTER();
  if (!count) return CUDA_ERROR_INVALID_VALUE;
  *count = visible_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER();
  if (!device) return CUDA_ERROR_INVALID_VALUE;
  TRY(device_card(ordinal, NULL));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  ENTER();
  if (!name || size <= 0) return CUDA_ERROR_INVALID_VALUE;
  int unit;
  TRY(device_card(device, &unit));
  snprintf(name, size, CARD_NAME);
  if (is_instance(unit)) mig_name(visible_layout(unit), row_of(unit), name, size);
  return CUDA_SUCCESS;
}

/* The first form is older than MIG's own UUIDs, and gives that of an instance's card. */
static CUresult give_uuid(CUuuid *uuid, CUdevice device, bool knows_mig) {
  ENTER();
  if (!uuid) return CUDA_ERROR_INVALID_VALUE;
  int unit;
  TRY(device_card(device, &unit));
  card_uuid(parent_of(unit), uuid->bytes);
  if (knows_mig && is_instance(unit))
    memcpy(uuid->bytes, visible_layout(unit)->instances[row_of(unit)].uuid, sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return give_uuid(uuid, device, false); }

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return give_uuid(uuid, device, true); }

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
  ENTER();
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  CardMemory memory;
  TRY(device_memory(device, &memory));
  *bytes = memory.total;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
  /* An H100's, by CUdevice_attribute. The rest read 0. */
  static const int attributes[148] = {
      [1] = 1024,     /* MAX_THREADS_PER_BLOCK */
      [10] = 32,      /* WARP_SIZE */
      [13] = 1980000, /* CLOCK_RATE */
      [19] = 1,       /* CAN_MAP_HOST_MEMORY */
      [31] = 1,       /* CONCURRENT_KERNELS */
      [39] = THREADS_PER_MULTIPROCESSOR,
      [41] = 1,  /* UNIFIED_ADDRESSING */
      [75] = 9,  /* COMPUTE_CAPABILITY_MAJOR */
      [83] = 1,  /* MANAGED_MEMORY */
      [95] = 1,  /* COOPERATIVE_LAUNCH */
      [99] = 1,  /* HOST_REGISTER_SUPPORTED */
      [102] = 1, /* VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED */
      [103] = 1, /* HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED */
      [110] = 1, /* GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED */
      [115] = 1, /* MEMORY_POOLS_SUPPORTED */
  };
  ENTER();
  if (!value || attribute < 1 || attribute >= (int)COUNT(attributes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  int card;
  TRY(device_card(device, &card));
  uint64_t found = attributes[attribute];
  if (attribute == ATTRIBUTE_MPS_ENABLED && device_wants_mps()) {
    TRY(link_call((Request){.kind = REQUEST_HAS_MPS, .card = card}, &found));
  }
  if (attribute == ATTRIBUTE_MULTIPROCESSOR_COUNT) TRY(device_multiprocessors(device, &found));
  *value = (int)found;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
  ENTER();
  if (!can_access) return CUDA_ERROR_INVALID_VALUE;
  TRY(device_card(device, NULL));
  TRY(device_card(peer, NULL));
  *can_access = device_reaches(device, peer);
  return CUDA_SUCCESS;
}
