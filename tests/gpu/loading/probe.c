/* Usage: probe HOW CUDA NVML. Finds the driver's functions as HOW says: `handle`, `default`, `next`
 * or, if built with LINKED, `linked`. It prints the MiB that CUDA and NVML give the card, and the
 * results of asking for 6 GiB and then 64 MiB. Then it launches kernels until its input ends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int (*function)(long, ...);

static const char PTX[] =
    ".version 7.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry spin(.param .u64 ns) { ret; }\n";
static void *cuda, *nvml;

#ifdef LINKED
#define FIND(name)       \
  ({                     \
    int name(long, ...); \
    name;                \
  })
#else
#define FIND(name) (function) dlsym(#name[0] == 'c' ? cuda : nvml, #name)
#endif

#define MUST(name, ...)                               \
  do {                                                \
    function found = FIND(name);                      \
    if (!found || found(__VA_ARGS__)) {               \
      fputs(#name " is missing or failed\n", stderr); \
      exit(1);                                        \
    }                                                 \
  } while (0)

int probe(char **words) {
  if (strcmp(words[1], "linked")) {
    int scope = strcmp(words[1], "handle") ? RTLD_GLOBAL : RTLD_LOCAL;
    cuda = dlopen(words[2], RTLD_NOW | scope);
    nvml = dlopen(words[3], RTLD_NOW | scope);
    if (!cuda || !nvml) return puts("no driver"), 0;
    if (scope == RTLD_GLOBAL) cuda = nvml = strcmp(words[1], "next") ? RTLD_DEFAULT : RTLD_NEXT;
  }
  long context, device, module, kernel, address, unused, total, memory[3], nanoseconds = 1000000;
  MUST(cuInit, 0);
  MUST(cuDevicePrimaryCtxRetain, (long)&context, 0);
  MUST(cuCtxSetCurrent, context);
  MUST(cuMemGetInfo_v2, (long)&unused, &total);
  MUST(nvmlInit_v2, 0);
  MUST(nvmlDeviceGetHandleByIndex_v2, 0, &device);
  MUST(nvmlDeviceGetMemoryInfo, device, memory);
  MUST(cuModuleLoadData, (long)&module, PTX);
  MUST(cuModuleGetFunction, (long)&kernel, module, "spin");
  function allocate = FIND(cuMemAlloc_v2);
  int beyond = allocate((long)&address, 6L << 30), within = allocate((long)&address, 64L << 20);
  printf("%ld %ld %d %d\n", total >> 20, memory[0] >> 20, beyond, within);
  fflush(stdout);
  while (!poll(&(struct pollfd){.events = POLLIN}, 1, 0)) {
    MUST(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&nanoseconds}, NULL);
    MUST(cuStreamSynchronize, 0);
  }
  return 0;
}

/* With PLUGIN, all that is done by that copy of this file. */
int main(int count, char **words) {
  if (count != 4) return 2;
#ifdef PLUGIN
  int (*theirs)(char **) = dlsym(dlopen(PLUGIN, RTLD_NOW | RTLD_DEEPBIND), "probe");
  return theirs(words);
#endif
  return probe(words);
}
