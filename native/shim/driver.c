#include "driver.h"

#include <dlfcn.h>
#include <stddef.h>

struct driver driver;

bool driver_find(bool may_load) {
  /* Never closed, so that the addresses stay good if the program closes its own handle. */
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | (may_load ? 0 : RTLD_NOLOAD));
  if (library) {
    bool complete = true;
#define HOOK(name, parameters, ...) \
  driver.name = (CUresult(*) parameters)real_dlsym(library, #name);
#define CALL(name, parameters) \
  HOOK(name, parameters, )     \
  complete &= driver.name != NULL;
    GATE_CALLS(CALL)
#undef CALL
#define LAUNCH HOOK
#include "hooks.def"
    driver.can_gate = complete;
    driver.loaded = true;
  }
  dlerror(); /* Our failed look-ups are not the program's. */
  return library != NULL;
}
