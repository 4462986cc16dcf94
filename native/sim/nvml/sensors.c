/* Power, clocks, temperature and throttle reasons, which follow the latest utilisation sample. */
#include "link.h"

enum { NVML_CLOCK_GRAPHICS, NVML_CLOCK_SM, NVML_CLOCK_MEM };
enum { NVML_TEMPERATURE_GPU };
enum { REASON_IDLE = 0x1, REASON_POWER_CAP = 0x4 };
enum { IDLE_MILLIWATTS = 75000, LIMIT_MILLIWATTS = 700000, POWER_CAPPED_PERCENT = 98 };
enum { IDLE_CELSIUS = 32, FULL_CELSIUS = 72 };
enum { IDLE_MHZ = 345, BOOST_MHZ = 1980, CAPPED_MHZ = 1830, MEMORY_MHZ = 2619 };

static nvmlReturn_t read_load(const char *function, nvmlDevice_t device, const void *result,
                              unsigned *percent) {
  if (!result) return NVML_ERROR_INVALID_ARGUMENT;
  Reading reading;
  nvmlReturn_t status = ask(function, READING_LOAD, card_of(device), 0, &reading);
  if (status == NVML_SUCCESS) *percent = MIN(reading.reply.value, 100);
  return status;
}

static nvmlReturn_t follow_load(const char *function, nvmlDevice_t device, unsigned idle,
                                unsigned full, unsigned *result) {
  unsigned percent;
  nvmlReturn_t status = read_load(function, device, result, &percent);
  if (status == NVML_SUCCESS) *result = idle + (full - idle) * percent / 100;
  return status;
}

EXPORT nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
  return follow_load(__func__, device, IDLE_MILLIWATTS, LIMIT_MILLIWATTS, milliwatts);
}

EXPORT nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
  return follow_load(__func__, device, LIMIT_MILLIWATTS, LIMIT_MILLIWATTS, milliwatts);
}

EXPORT nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, int sensor, unsigned *celsius) {
  if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  return follow_load(__func__, device, IDLE_CELSIUS, FULL_CELSIUS, celsius);
}

EXPORT nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, int clock, unsigned *mhz) {
  if (clock == NVML_CLOCK_MEM) return follow_load(__func__, device, MEMORY_MHZ, MEMORY_MHZ, mhz);
  if (clock != NVML_CLOCK_GRAPHICS && clock != NVML_CLOCK_SM) return NVML_ERROR_NOT_SUPPORTED;
  unsigned percent;
  nvmlReturn_t status = read_load(__func__, device, mhz, &percent);
  if (status != NVML_SUCCESS) return status;
  *mhz = percent == 0 ? IDLE_MHZ : percent < POWER_CAPPED_PERCENT ? BOOST_MHZ : CAPPED_MHZ;
  return NVML_SUCCESS;
}

static nvmlReturn_t give_reasons(const char *function, nvmlDevice_t device,
                                 unsigned long long *reasons) {
  unsigned percent;
  nvmlReturn_t status = read_load(function, device, reasons, &percent);
  if (status != NVML_SUCCESS) return status;
  *reasons = percent == 0 ? REASON_IDLE : percent < POWER_CAPPED_PERCENT ? 0 : REASON_POWER_CAP;
  return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                           unsigned long long *reasons) {
  return give_reasons(__func__, device, reasons);
}

EXPORT nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                              unsigned long long *reasons) {
  return give_reasons(__func__, device, reasons);
}
