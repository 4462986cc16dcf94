/* Event sets, which deliver XID errors and nothing else. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "link.h"

enum { EVENT_TYPE_XID = 0x8, POLL_US = 10000 };

typedef struct {
  bool watches[MAX_CARDS];
  uint64_t next_xid[MAX_CARDS];
} EventSet;

typedef struct {
  nvmlDevice_t device;
  unsigned long long eventType, eventData;
  unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;

EXPORT nvmlReturn_t nvmlEventSetCreate(EventSet **set) {
  nvmlReturn_t status = set ? check(__func__, NO_CARD) : NVML_ERROR_INVALID_ARGUMENT;
  if (status != NVML_SUCCESS) return status;
  return (*set = calloc(1, sizeof **set)) ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

EXPORT nvmlReturn_t nvmlEventSetFree(EventSet *set) {
  nvmlReturn_t status = set ? check(__func__, NO_CARD) : NVML_ERROR_INVALID_ARGUMENT;
  if (status == NVML_SUCCESS) free(set);
  return status;
}

EXPORT nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                             EventSet *set) {
  if (!set) return NVML_ERROR_INVALID_ARGUMENT;
  if (types != EVENT_TYPE_XID) return NVML_ERROR_NOT_SUPPORTED;
  int card = parent_of(card_of(device));
  Reading reading;
  nvmlReturn_t status = ask(__func__, READING_XID_COUNT, card, 0, &reading);
  if (status != NVML_SUCCESS || set->watches[card]) return status;
  set->watches[card] = true;
  set->next_xid[card] = reading.reply.value;
  return NVML_SUCCESS;
}

static nvmlReturn_t take_event(EventSet *set, nvmlEventData_t *event) {
  for (int card = 0; card < MAX_CARDS; card++) {
    if (!set->watches[card]) continue;
    Reading reading;
    nvmlReturn_t status = ask("nvmlEventSetWait", READING_XID, card, set->next_xid[card], &reading);
    if (status == NVML_SUCCESS) {
      set->next_xid[card]++;
      *event = (nvmlEventData_t){handle_of(card), EVENT_TYPE_XID, reading.reply.value, UINT_MAX,
                                 UINT_MAX};
    }
    if (status != NVML_ERROR_TIMEOUT) return status;
  }
  return NVML_ERROR_TIMEOUT;
}

EXPORT nvmlReturn_t nvmlEventSetWait_v2(EventSet *set, nvmlEventData_t *event,
                                        unsigned timeout_ms) {
  if (!set || !event) return NVML_ERROR_INVALID_ARGUMENT;
  uint64_t deadline_ns = monotonic_ns() + timeout_ms * UINT64_C(1000000);
  nvmlReturn_t status;
  while ((status = take_event(set, event)) == NVML_ERROR_TIMEOUT && monotonic_ns() < deadline_ns) {
    usleep(POLL_US);
  }
  return status;
}
