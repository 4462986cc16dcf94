#include "hooks.h"

#include <string.h>

#include "driver.h"
#include "gate.h"
#include "link.h"

/* Ask the driver first and swap only an address that we wrap: its choice of version, its status and
 * its answer for unknown names then all stand. */
static CUresult swap_answer(CUresult result, void **out) {
  if (result == CUDA_SUCCESS && out && *out) *out = hooks_swap(*out);
  return result;
}

static CUresult hook_cuGetProcAddress(const char *name, void **out, int version, uint64_t flags) {
  return swap_answer(driver.cuGetProcAddress(name, out, version, flags), out);
}

static CUresult hook_cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags,
                                         int *status) {
  return swap_answer(driver.cuGetProcAddress_v2(name, out, version, flags, status), out);
}

static CUresult hook_cuInit(unsigned flags) {
  CUresult result = driver.cuInit(flags);
  if (result == CUDA_SUCCESS) link_start();
  return result;
}

#define EXPORT __attribute__((visibility("default")))
#define REQUIRE(name)                                    \
  if (!driver_load()) return CUDA_ERROR_NOT_INITIALIZED; \
  if (!driver.name) return CUDA_ERROR_NOT_FOUND

#define HOOK(name, parameters, arguments) \
  EXPORT CUresult name parameters {       \
    REQUIRE(name);                        \
    return hook_##name arguments;         \
  }
#define LAUNCH(name, parameters, arguments, description) \
  EXPORT CUresult name parameters {                      \
    REQUIRE(name);                                       \
    if (!link_limited()) return driver.name arguments;   \
    struct launch launch = describe_launch description;  \
    gate_enter(&launch);                                 \
    CUresult result = driver.name arguments;             \
    if (launch.closes_batch) gate_leave(&launch);        \
    return result;                                       \
  }
#include "hooks.def"

void *hooks_find(const char *symbol) {
#define HOOK(name, ...) \
  if (strcmp(symbol, #name) == 0) return (void *)name;
#define LAUNCH HOOK
#include "hooks.def"
  return NULL;
}

void *hooks_swap(void *function) {
  if (!function) return NULL;
#define HOOK(name, ...) \
  if (function == (void *)driver.name) return (void *)name;
#define LAUNCH HOOK
#include "hooks.def"
  return function;
}
