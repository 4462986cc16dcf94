/* How busy a card is, as a tenant in a slice sees it: by its own work alone. */
#include "memory.h"
#include "view.h"

static bool own_percent(nvmlDevice_t device, unsigned *percent) {
  struct view view;
  if (!view_open(device, &view) || view.usage == GW_UNKNOWN_USAGE) return false;
  *percent = (unsigned)(view.usage + GW_WHOLE / 200) / (GW_WHOLE / 100);
  return true;
}

/* Nothing tells whose the memory traffic is, so it is divided as the time is. */
static unsigned own_traffic(unsigned traffic, unsigned own, unsigned busy) {
  return own < busy ? traffic * own / busy : own ? traffic : 0;
}

nvmlReturn_t utilization_rates(nvmlDevice_t device, nvmlUtilization_t *out) {
  nvmlReturn_t result = driver.nvmlDeviceGetUtilizationRates(device, out);
  unsigned own;
  if (result == NVML_SUCCESS && own_percent(device, &own)) {
    *out = (nvmlUtilization_t){own, own_traffic(out->memory, own, out->gpu)};
  }
  return result;
}

/* The agent keeps no history for this, so each sample reads as the rates do now. */
nvmlReturn_t utilization_samples(nvmlDevice_t device, int kind, unsigned long long since, int *type,
                                 unsigned *count, nvmlSample_t *out) {
  nvmlReturn_t result = driver.nvmlDeviceGetSamples(device, kind, since, type, count, out);
  bool of_time = kind == NVML_GPU_UTILIZATION_SAMPLES;
  if (result != NVML_SUCCESS || !out || !(of_time || kind == NVML_MEMORY_UTILIZATION_SAMPLES))
    return result;
  unsigned own;
  nvmlUtilization_t card = {0};
  if (*type != NVML_VALUE_TYPE_UNSIGNED_INT || !own_percent(device, &own)) return result;
  if (!of_time) {
    if (DRIVER_TRY(nvmlDeviceGetUtilizationRates, device, &card)) return result;
    own = own_traffic(card.memory, own, card.gpu);
  }
  for (unsigned index = 0; index < *count; index++) out[index].sampleValue = own;
  return result;
}
