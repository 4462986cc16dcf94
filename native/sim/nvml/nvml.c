/* The simulated libnvidia-ml.so.1: cards, their memory and utilisation. */
#include <string.h>

#include "link.h"

#define DRIVER_VERSION "580.0-simulated"

enum { NVML_GPU_UTILIZATION_SAMPLES = 1, NVML_VALUE_TYPE_UNSIGNED_INT = 1 };

typedef struct {
  unsigned long long total, free, used;
} nvmlMemory_t;

typedef struct {
  unsigned version;
  unsigned long long total, reserved, free, used;
} nvmlMemory_v2_t;

enum { MEMORY_V2 = sizeof(nvmlMemory_v2_t) | 2 << 24 };

typedef struct {
  unsigned gpu, memory;
} nvmlUtilization_t;

typedef struct {
  unsigned long long timeStamp;
  union {
    unsigned uiVal;
    unsigned long long ullVal;
  } sampleValue;
} nvmlSample_t;

static nvmlReturn_t give_text(const char *function, int card, const char *text, char *buffer,
                              unsigned size) {
  nvmlReturn_t status = buffer ? check(function, card) : NVML_ERROR_INVALID_ARGUMENT;
  if (status != NVML_SUCCESS) return status;
  if (strlen(text) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  strcpy(buffer, text);
  return NVML_SUCCESS;
}

EXPORT const char *nvmlErrorString(nvmlReturn_t status) {
  static const char *const texts[] = {
      [NVML_SUCCESS] = "Success",
      [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
      [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
      [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
      [NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
      [NVML_ERROR_NOT_FOUND] = "Not Found",
      [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
      [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
      [NVML_ERROR_TIMEOUT] = "Timeout",
      [NVML_ERROR_GPU_IS_LOST] = "GPU is lost",
      [NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument Version Mismatch",
  };
  return status < COUNT(texts) && texts[status] ? texts[status] : "Unknown Error";
}

EXPORT nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
  return give_text("nvmlSystemGetDriverVersion", NO_CARD, DRIVER_VERSION, version, size);
}

EXPORT nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
  if (!count) return NVML_ERROR_INVALID_ARGUMENT;
  Reading reading;
  nvmlReturn_t status = ask("nvmlDeviceGetCount", READING_CARD_COUNT, NO_CARD, 0, &reading);
  if (status == NVML_SUCCESS) *count = reading.reply.value;
  return status;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  if (!device || index >= MAX_CARDS) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlReturn_t status = check("nvmlDeviceGetHandleByIndex", index);
  if (status == NVML_SUCCESS) *device = handle_of(index);
  return status;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
  if (!uuid || !device) return NVML_ERROR_INVALID_ARGUMENT;
  int card = 0;
  for (char text[UUID_TEXT_SIZE]; card < MAX_CARDS; card++) {
    card_uuid_text(card, text);
    if (strcmp(text, uuid) == 0) break;
  }
  if (card == MAX_CARDS) card = find_instance(uuid);
  nvmlReturn_t status = check("nvmlDeviceGetHandleByUUID", card);
  if (status == NVML_SUCCESS) *device = handle_of(card);
  return status == NVML_ERROR_INVALID_ARGUMENT ? NVML_ERROR_NOT_FOUND : status;
}

EXPORT nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
  if (!index || is_instance(card_of(device))) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlReturn_t status = check("nvmlDeviceGetIndex", card_of(device));
  if (status == NVML_SUCCESS) *index = card_of(device);
  return status;
}

/* Returns whether the handle is that of a MIG device that exists. */
static bool read_own_layout(nvmlDevice_t device, Reading *reading) {
  int unit = card_of(device);
  return is_instance(unit) && ask("", READING_MIG, unit, 0, reading) == NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
  char text[64] = CARD_NAME;
  Reading reading;
  if (read_own_layout(device, &reading))
    mig_name(&reading.mig, row_of(card_of(device)), text, sizeof text);
  return give_text("nvmlDeviceGetName", card_of(device), text, name, size);
}

EXPORT nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
  char text[UUID_TEXT_SIZE];
  card_uuid_text(card_of(device), text);
  Reading reading;
  if (read_own_layout(device, &reading))
    uuid_text("MIG", reading.mig.instances[row_of(card_of(device))].uuid, text);
  return give_text("nvmlDeviceGetUUID", card_of(device), text, uuid, size);
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  if (!memory) return NVML_ERROR_INVALID_ARGUMENT;
  if (memory->version != MEMORY_V2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  Reading reading;
  nvmlReturn_t status =
      ask("nvmlDeviceGetMemoryInfo", READING_MEMORY, card_of(device), 0, &reading);
  if (status != NVML_SUCCESS) return status;
  CardMemory card = reading.memory;
  uint64_t free_bytes = card.total - card.reserved - card.used;
  *memory = (nvmlMemory_v2_t){MEMORY_V2, card.total, card.reserved, free_bytes, card.used};
  return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  if (!memory) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlMemory_v2_t v2 = {.version = MEMORY_V2};
  nvmlReturn_t status = nvmlDeviceGetMemoryInfo_v2(device, &v2);
  if (status == NVML_SUCCESS) *memory = (nvmlMemory_t){v2.total, v2.free, v2.used + v2.reserved};
  return status;
}

EXPORT nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
  if (!rates) return NVML_ERROR_INVALID_ARGUMENT;
  Reading reading;
  nvmlReturn_t status =
      ask("nvmlDeviceGetUtilizationRates", READING_UTILIZATION, card_of(device), 0, &reading);
  if (status == NVML_SUCCESS) *rates = (nvmlUtilization_t){.gpu = reading.reply.value};
  return status;
}

EXPORT nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, int type, unsigned long long since_us,
                                         int *value_type, unsigned *count, nvmlSample_t *samples) {
  if (!count || !value_type) return NVML_ERROR_INVALID_ARGUMENT;
  if (type != NVML_GPU_UTILIZATION_SAMPLES) return NVML_ERROR_NOT_SUPPORTED;
  Reading reading;
  nvmlReturn_t status =
      ask("nvmlDeviceGetSamples", READING_DEVICE_SAMPLES, card_of(device), since_us, &reading);
  if (status != NVML_SUCCESS) return status;
  *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
  unsigned available = reading.reply.size / sizeof(Sample);
  *count = samples ? MIN(*count, available) : available;
  for (unsigned i = 0; samples && i < *count; i++) {
    samples[i] = (nvmlSample_t){reading.samples[i].wall_us, {reading.samples[i].percent}};
  }
  return NVML_SUCCESS;
}
