/* A card's processes and their samples, in each of the forms that NVML has. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "link.h"

/* The older entries are the first so many bytes of this, and nvidia-smi's has a name after it. */
typedef struct {
  unsigned pid;
  unsigned long long usedGpuMemory;
  unsigned gpuInstanceId, computeInstanceId;
  unsigned long long usedGpuCcProtectedMemory;
} Detail;

enum { V1_BYTES = 16, V2_BYTES = 24, NAME_BYTES = 4096, SMI_BYTES = sizeof(Detail) + NAME_BYTES };
typedef enum { COMPUTE, GRAPHICS, MPS_CLIENTS } Mode;

typedef struct {
  unsigned version, mode, count;
  Detail *entries;
} DetailList;

typedef struct {
  unsigned pid;
  unsigned long long timeStamp;
  unsigned smUtil, memUtil, encUtil, decUtil;
} ProcessSample;

typedef struct {
  unsigned long long timeStamp;
  unsigned pid, smUtil, memUtil, encUtil, decUtil, jpgUtil, ofaUtil;
} SampleInfo;

typedef struct {
  unsigned version, count;
  unsigned long long since_us;
  SampleInfo *entries;
} SampleInfoList;

#define FIRST_VERSION(type) (sizeof(type) | 1 << 24)

/* Tells the caller how many items there are, and returns whether its array holds them. */
static bool fits(unsigned needed, unsigned *count, const void *array) {
  unsigned capacity = array ? *count : 0;
  *count = needed;
  return needed <= capacity;
}

static nvmlReturn_t read_processes(Mode mode, int card, Reading *reading) {
  if (mode == COMPUTE)
    return ask("nvmlDeviceGetComputeRunningProcesses", READING_PROCESSES, card, 0, reading);
  if (mode == MPS_CLIENTS)
    return ask("nvmlDeviceGetMPSComputeRunningProcesses", READING_MPS_CLIENTS, card, 0, reading);
  reading->reply.size = 0;
  return check("nvmlDeviceGetGraphicsRunningProcesses", card);
}

static nvmlReturn_t list(Mode mode, size_t size, nvmlDevice_t device, unsigned *count, void *out) {
  if (!count || mode > MPS_CLIENTS) return NVML_ERROR_INVALID_ARGUMENT;
  Reading reading;
  nvmlReturn_t status = read_processes(mode, card_of(device), &reading);
  if (status != NVML_SUCCESS) return status;
  if (!fits(reading.reply.size / sizeof(ProcessMemory), count, out)) {
    return NVML_ERROR_INSUFFICIENT_SIZE;
  }
  for (unsigned i = 0; i < *count; i++) {
    ProcessMemory process = reading.processes[i];
    Detail detail = {process.pid, process.bytes, UINT_MAX, UINT_MAX, 0};
    if (process.on_instance) {
      detail.gpuInstanceId = process.partition_id;
      detail.computeInstanceId = process.instance_id;
    }
    char *entry = (char *)out + i * size;
    memcpy(entry, &detail, MIN(size, sizeof detail));
    if (size == SMI_BYTES) snprintf(entry + sizeof detail, NAME_BYTES, "process %u", detail.pid);
  }
  return NVML_SUCCESS;
}

#define LIST(name, mode, size)                                         \
  nvmlReturn_t name(nvmlDevice_t device, unsigned *count, void *out) { \
    return list(mode, size, device, count, out);                       \
  }
#define LISTS(name, mode)                \
  EXPORT LIST(name, mode, V1_BYTES)      \
  EXPORT LIST(name##_v2, mode, V2_BYTES) \
  EXPORT LIST(name##_v3, mode, V2_BYTES) static LIST(name##_for_smi, mode, SMI_BYTES)

LISTS(nvmlDeviceGetComputeRunningProcesses, COMPUTE)
LISTS(nvmlDeviceGetGraphicsRunningProcesses, GRAPHICS)
LISTS(nvmlDeviceGetMPSComputeRunningProcesses, MPS_CLIENTS)

EXPORT nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device, DetailList *out) {
  if (!out || out->version != FIRST_VERSION(DetailList)) return NVML_ERROR_INVALID_ARGUMENT;
  return list(out->mode, sizeof(Detail), device, &out->count, out->entries);
}

/* The private table through which nvidia-smi lists processes, with nothing else in it. */
EXPORT nvmlReturn_t nvmlInternalGetExportTable(const void **out, const void *id) {
  static const void *const table[256] = {
      (void *)sizeof table,
      [213] = nvmlDeviceGetComputeRunningProcesses_for_smi,
      nvmlDeviceGetGraphicsRunningProcesses_for_smi,
      nvmlDeviceGetMPSComputeRunningProcesses_for_smi,
  };
  static const char known[] = "\xc4\xfe\x3e\x6c\xc9\x8f\x6c\x4e\xa3\x27\xee\x69\x6e\x12\xf7\xc4";
  if (!out || !id || memcmp(id, known, sizeof known - 1)) return NVML_ERROR_INVALID_ARGUMENT;
  *out = table;
  return NVML_SUCCESS;
}

static nvmlReturn_t read_samples(nvmlDevice_t device, uint64_t since_us, unsigned *count,
                                 const void *array, Reading *reading) {
  if (!count) return NVML_ERROR_INVALID_ARGUMENT;
  nvmlReturn_t status = ask("nvmlDeviceGetProcessUtilization", READING_PROCESS_SAMPLES,
                            card_of(device), since_us, reading);
  if (status != NVML_SUCCESS || fits(reading->reply.size / sizeof(Sample), count, array))
    return status;
  /* With room to spare, since another pid may be sampled before the caller asks again. */
  *count += 8;
  return NVML_ERROR_INSUFFICIENT_SIZE;
}

EXPORT nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, ProcessSample *samples,
                                                    unsigned *count, unsigned long long since_us) {
  Reading reading;
  nvmlReturn_t status = read_samples(device, since_us, count, samples, &reading);
  for (unsigned i = 0; status == NVML_SUCCESS && i < *count; i++) {
    Sample sample = reading.samples[i];
    samples[i] =
        (ProcessSample){.pid = sample.pid, .timeStamp = sample.wall_us, .smUtil = sample.percent};
  }
  return status;
}

EXPORT nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t device,
                                                          SampleInfoList *out) {
  if (!out) return NVML_ERROR_INVALID_ARGUMENT;
  if (out->version != FIRST_VERSION(SampleInfoList)) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  Reading reading;
  nvmlReturn_t status = read_samples(device, out->since_us, &out->count, out->entries, &reading);
  for (unsigned i = 0; status == NVML_SUCCESS && i < out->count; i++) {
    Sample sample = reading.samples[i];
    out->entries[i] =
        (SampleInfo){.timeStamp = sample.wall_us, .pid = sample.pid, .smUtil = sample.percent};
  }
  return status;
}
