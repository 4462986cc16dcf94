/* Usage: worker REPORT KERNEL_US DEPTH REST_US HOLD_MIB EXTRA_MIB ROLE
 * A tenant cheap enough to run by the hundred. It holds memory and launches for ever.
 *   honest   takes and frees EXTRA_MIB each round, and exits if that is refused
 *   greedy   does the same, but carries on after a refusal
 *   overrun  takes EXTRA_MIB for good once it gets SIGUSR1
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "cuda_driver.h"

CUresult cuInit(unsigned);
CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuModuleLoadData(void **, const void *);
CUresult cuModuleGetFunction(CUfunction *, void *, const char *);
CUresult cuMemGetInfo_v2(size_t *, size_t *);
CUresult cuMemAlloc_v2(unsigned long long *, size_t);
CUresult cuMemFree_v2(unsigned long long);
CUresult cuStreamSynchronize(CUstream);
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void **, void **);

/* Shared memory, since a pipe that nobody drains would stall it. Mirrored in workers.py. */
struct report {
  uint64_t pid, launches, overran_at_ns, card_mib, looked_at_ns;
};

#define MUST(call) must(call, #call)

static void must(CUresult result, const char *call) {
  if (!result) return;
  fprintf(stderr, "worker %d: %s gave %d\n", getpid(), call, (int)result);
  exit(3);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static volatile sig_atomic_t may_overrun;

static void allow_overrun(__attribute__((unused)) int number) { may_overrun = 1; }

int main(int count, char **words) {
  if (count != 8) return 2;
  volatile struct report *report =
      mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED, open(words[1], O_RDWR), 0);
  if (report == MAP_FAILED) return 2;
  uint64_t nanoseconds = atol(words[2]) * 1000;
  int depth = atoi(words[3]), rest = atoi(words[4]);
  size_t hold = (size_t)atol(words[5]) << 20, extra = (size_t)atol(words[6]) << 20;
  const char *role = words[7];
  signal(SIGUSR1, allow_overrun);
  report->pid = getpid();

  CUcontext context;
  CUfunction spin;
  void *module;
  unsigned long long address;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  MUST(cuModuleLoadData(&module, ""));
  MUST(cuModuleGetFunction(&spin, module, "spin"));
  MUST(cuMemAlloc_v2(&address, hold));
  for (;;) {
    for (int i = 0; i < depth; i++, report->launches++) {
      MUST(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&nanoseconds}, NULL));
    }
    MUST(cuStreamSynchronize(NULL));
    if (rest) usleep(rest);
    if (!extra) continue;
    if (strcmp(role, "overrun") != 0) {
      size_t free_bytes, total_bytes;
      uint64_t asked_at = now() * 1e9;
      MUST(cuMemGetInfo_v2(&free_bytes, &total_bytes));
      report->card_mib = total_bytes >> 20;
      report->looked_at_ns = asked_at;
      CUresult allocation = cuMemAlloc_v2(&address, extra);
      if (strcmp(role, "honest") == 0) MUST(allocation);
      if (!allocation) MUST(cuMemFree_v2(address));
    } else if (!report->overran_at_ns && may_overrun) {
      report->overran_at_ns = now() * 1e9; /* First, or a quick kill would look wrong. */
      MUST(cuMemAlloc_v2(&address, extra));
    }
  }
}
