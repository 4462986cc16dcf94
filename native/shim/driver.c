#include "driver.h"

#include <dlfcn.h>

struct driver driver;

RUNS_EARLY lookup_function next_dlsym(void) {
  static _Atomic lookup_function next;
  if (!next) next = (lookup_function)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  return next;
}

void *real_dlsym(void *handle, const char *name) { return next_dlsym()(handle, name); }

#define FIND(name, parameters, ...) driver.name = (int(*) parameters)real_dlsym(library, #name);
#define SKIP(...)

/* Never closed, so that the addresses stay good if the program closes its own handle. */
static void *open_library(const char *name, bool may_load) {
  void *library = dlopen(name, RTLD_LAZY | (may_load ? 0 : RTLD_NOLOAD));
  void *(*behind_front)(void) = library ? real_dlsym(library, "gpuwarden_real_library") : NULL;
  return behind_front ? behind_front() : library;
}

bool driver_find(bool may_load) {
  void *library = open_library("libcuda.so.1", may_load);
  if (library) {
#define CALL(name, parameters) FIND(name, parameters, )
#define IS_THERE(name, parameters) &&driver.name
    NEEDED_CALLS(CALL)
    OPTIONAL_CALLS(CALL)
    SWAP_CALLS(CALL)
#define HOOK FIND
#define LAUNCH FIND
#define NVML_HOOK SKIP
#include "hooks.def"
    driver.complete = true NEEDED_CALLS(IS_THERE);
    driver.can_swap = driver.complete SWAP_CALLS(IS_THERE);
    driver.loaded = true;
  }
  dlerror(); /* Our failed look-ups are not the program's. */
  return library != NULL;
}

bool nvml_find(bool may_load) {
  if (driver.nvml_loaded) return true;
  void *library = open_library("libnvidia-ml.so.1", may_load);
  if (library) {
    CALL(nvmlDeviceGetHandleByUUID, (const char *, nvmlDevice_t *))
    CALL(nvmlDeviceGetUUID, (nvmlDevice_t, char *, unsigned))
#define HOOK SKIP
#define LAUNCH SKIP
#define NVML_HOOK FIND
#include "hooks.def"
    driver.nvml_loaded = true;
  }
  dlerror();
  return library != NULL;
}
