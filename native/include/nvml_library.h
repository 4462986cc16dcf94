/* The few types of NVML's ABI that the shim needs, so that it builds with no toolkit. */
#ifndef GPUWARDEN_NVML_LIBRARY_H
#define GPUWARDEN_NVML_LIBRARY_H

typedef int nvmlReturn_t;
typedef struct nvmlDevice_st *nvmlDevice_t;

typedef struct {
  unsigned long long total, free, used;
} nvmlMemory_t;

typedef struct {
  unsigned version;
  unsigned long long total, reserved, free, used;
} nvmlMemory_v2_t;

enum { NVML_SUCCESS = 0, NVML_ERROR_LIBRARY_NOT_FOUND = 12, NVML_ERROR_FUNCTION_NOT_FOUND = 13 };
enum { NVML_DEVICE_UUID_V2_BUFFER_SIZE = 96 };

#endif
