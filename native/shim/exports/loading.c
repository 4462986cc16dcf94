#include "loading.h"

#include "driver.h"
#include "hooks.h"
#include "pages.h"

#define EXPORT __attribute__((visibility("default")))

/* For a front: where to send a call, or NULL if the driver's library has no such name. */
EXPORT void *gpuwarden_hook_for(void *library, const char *name) {
  void *function = real_dlsym(library, name);
  return function ? hooks_find(name) ?: function : NULL;
}

static void (*_Atomic waiting)(void);

void loading_welcomed(void) {
  void (*call)(void) = waiting;
  if (call) call();
}

/* For NVML's front, in a process that is a tenant only if it starts CUDA. It may be called twice.
 */
EXPORT void gpuwarden_when_welcomed(void (*call)(void)) {
  waiting = call;
  if (link_pages) call();
}

/* AddressSanitizer refuses to start behind a preload, though we replace nothing that it does. */
RUNS_EARLY EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
