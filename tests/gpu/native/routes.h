/* The driver's entry points, found through the shim or around it. Define _GNU_SOURCE first. */
#pragma once

#include <dlfcn.h>

#include "channel.h"

#define MUST(call)                                                   \
  do {                                                               \
    int status = (call);                                             \
    if (status) fail("%s failed with CUDA error %d", #call, status); \
  } while (0)

typedef void *(*lookup_function)(void *library, const char *name);

static void *driver;

static inline void *find(lookup_function lookup, const char *name) {
  void *function = lookup(driver, name);
  if (!function) fail("the driver has no %s", name);
  return function;
}

static inline bool is_in_driver(void *function) {
  Dl_info info;
  return dladdr(function, &info) && strstr(info.dli_fname, "libcuda.so");
}

static inline void *around_shim(void *library, const char *name) {
  /* A preloaded shim's dlsym has no version, so asking for one finds the C library's. */
  lookup_function own_dlsym = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
  if (!own_dlsym) fail("the C library's dlsym cannot be found");
  void *(*behind_front)(void) = own_dlsym(library, "gpuwarden_real_library");
  return own_dlsym(behind_front ? behind_front() : library, name);
}

/* Returns the way to look up a function around the shim. */
static inline lookup_function open_driver(void) {
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) fail("%s", dlerror());
  return around_shim;
}

/* Makes a context current, and returns a new stream of it. */
static inline void *open_stream(void) {
  enum { NON_BLOCKING = 1 };
  int (*init)(unsigned) = find(dlsym, "cuInit");
  int (*retain)(void **, int) = find(dlsym, "cuDevicePrimaryCtxRetain");
  int (*set_current)(void *) = find(dlsym, "cuCtxSetCurrent");
  int (*create_stream)(void **, unsigned) = find(dlsym, "cuStreamCreate");
  void *context, *stream;
  MUST(init(0));
  MUST(retain(&context, 0));
  MUST(set_current(context));
  MUST(create_stream(&stream, NON_BLOCKING));
  return stream;
}
