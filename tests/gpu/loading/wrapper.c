/* Wraps dlsym as overlays and tracers do: it goes straight to the C library's. */
#define _GNU_SOURCE
#include <dlfcn.h>

void *dlsym(void *handle, const char *name) {
  void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  return real(handle, name);
}
