/* GPM: each metric is a fixed multiple of the time that kernels ran between two samples. */
#include <math.h>
#include <stdlib.h>

#include "link.h"

enum { GPM_VERSION = 1, GPM_METRIC_MAX = 210, REFRESH_NS = 100000000 };
enum {
  GRAPHICS_UTIL = 1,
  SM_UTIL = 2,
  SM_OCCUPANCY = 3,
  ANY_TENSOR_UTIL = 5,
  DRAM_BW_UTIL = 10,
  PCIE_TX_PER_SEC = 20,
  PCIE_RX_PER_SEC = 21,
  NVLINK_TOTAL_RX_PER_SEC = 60,
  NVLINK_TOTAL_TX_PER_SEC = 61,
};

/* In percent, or in MiB a second. */
static const double at_full_load[] = {
    [GRAPHICS_UTIL] = 100,
    [SM_UTIL] = 90,
    [SM_OCCUPANCY] = 45,
    [ANY_TENSOR_UTIL] = 60,
    [DRAM_BW_UTIL] = 35,
    [PCIE_TX_PER_SEC] = 200,
    [PCIE_RX_PER_SEC] = 800,
    [NVLINK_TOTAL_RX_PER_SEC] = 3000,
    [NVLINK_TOTAL_TX_PER_SEC] = 4000,
};

typedef struct {
  int card; /* NO_CARD until it is filled. */
  Counters counters;
} GpmSample;

typedef struct {
  unsigned metricId;
  nvmlReturn_t nvmlReturn;
  double value;
  const char *shortName, *longName, *unit;
} nvmlGpmMetric_t;

typedef struct {
  unsigned version, numMetrics;
  GpmSample *sample1, *sample2;
  nvmlGpmMetric_t metrics[];
} nvmlGpmMetricsGet_t;

typedef struct {
  unsigned version, isSupportedDevice;
} nvmlGpmSupport_t;

EXPORT nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
  if (!support) return NVML_ERROR_INVALID_ARGUMENT;
  if (support->version != GPM_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  Reading reading;
  nvmlReturn_t status = ask(__func__, READING_GPM_SUPPORT, card_of(device), 0, &reading);
  if (status == NVML_SUCCESS) support->isSupportedDevice = reading.reply.value;
  return status;
}

EXPORT nvmlReturn_t nvmlGpmSampleAlloc(GpmSample **sample) {
  nvmlReturn_t status = sample ? check(__func__, NO_CARD) : NVML_ERROR_INVALID_ARGUMENT;
  if (status != NVML_SUCCESS) return status;
  if (!(*sample = malloc(sizeof **sample))) return NVML_ERROR_MEMORY;
  **sample = (GpmSample){.card = NO_CARD};
  return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlGpmSampleFree(GpmSample *sample) {
  nvmlReturn_t status = sample ? check(__func__, NO_CARD) : NVML_ERROR_INVALID_ARGUMENT;
  if (status == NVML_SUCCESS) free(sample);
  return status;
}

EXPORT nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, GpmSample *sample) {
  if (!sample) return NVML_ERROR_INVALID_ARGUMENT;
  Reading reading;
  nvmlReturn_t status = ask(__func__, READING_COUNTERS, card_of(device), 0, &reading);
  if (status == NVML_SUCCESS) *sample = (GpmSample){card_of(device), reading.counters};
  return status;
}

static void measure(nvmlGpmMetric_t *metric, Counters before, Counters after) {
  unsigned id = metric->metricId;
  *metric = (nvmlGpmMetric_t){.metricId = id};
  uint64_t elapsed_ns = after.elapsed_ns - before.elapsed_ns;
  if (id >= COUNT(at_full_load) || at_full_load[id] == 0) {
    metric->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
  } else if (elapsed_ns < REFRESH_NS) { /* As on hardware: nonsense, with a success code. */
    metric->value = id == SM_OCCUPANCY || id >= PCIE_TX_PER_SEC ? NAN : 0;
  } else {
    metric->value = at_full_load[id] * (double)(after.busy_ns - before.busy_ns) / elapsed_ns;
  }
}

EXPORT nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query) {
  if (!query) return NVML_ERROR_INVALID_ARGUMENT;
  if (query->version != GPM_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const GpmSample *before = query->sample1, *after = query->sample2;
  if (!before || !after || before->card == NO_CARD || before->card != after->card ||
      before->counters.elapsed_ns > after->counters.elapsed_ns ||
      query->numMetrics > GPM_METRIC_MAX) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  nvmlReturn_t status = check(__func__, after->card);
  for (unsigned i = 0; status == NVML_SUCCESS && i < query->numMetrics; i++) {
    measure(&query->metrics[i], before->counters, after->counters);
  }
  return status;
}
