/* What the shim offers to the ways by which it is loaded. */
#include "driver.h"
#include "hooks.h"

#define EXPORT __attribute__((visibility("default")))

/* For a front: where to send a call, or NULL if the driver's library has no such name. */
EXPORT void *gpuwarden_hook_for(void *library, const char *name) {
  void *function = real_dlsym(library, name);
  return function ? hooks_find(name) ?: function : NULL;
}

/* AddressSanitizer refuses to start behind a preload, though we replace nothing that it does. */
RUNS_EARLY EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
