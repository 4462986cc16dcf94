/* Threads launch, copy, allocate, free, capture, fork and end contexts until their memory has left
 * and come back so many times. Each checks its own sums. Prints what the accounts hold at the end.
 */
#include <cuda.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, KEPT = 3, SIZE = 2 << 20, FAR = SIZE - 8 };
enum route { PLAIN, ASYNC, VMM, ROUTES };

void forced_figures(long *wakes, long *bytes);

static CUcontext context;
static CUfunction accumulate;
static long wakes_wanted;

/* Its first word is a sum, and its last a copy of that. */
struct holding {
  enum route route;
  CUdeviceptr address;
  uint64_t sum;
};

#define MUST(call) must(call, __LINE__)
static void must(int result, int line) {
  if (!result) return;
  fprintf(stderr, "error %d at line %d\n", result, line);
  _exit(1);
}

static void take_mapped(CUdeviceptr *address) {
  CUmemLocation card = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
  CUmemAllocationProp place = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = card};
  CUmemAccessDesc access = {card, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle;
  MUST(cuMemCreate(&handle, SIZE, &place, 0));
  MUST(cuMemAddressReserve(address, SIZE, 0, 0, 0));
  MUST(cuMemMap(*address, SIZE, 0, handle, 0));
  MUST(cuMemRelease(handle));
  MUST(cuMemSetAccess(*address, SIZE, &access, 1));
}

static void queue_step(const struct holding *holding, uint64_t value, CUstream stream) {
  uint64_t nanoseconds = value % 32 == 2 ? 40000000 : 50000; /* Some outlast a move. */
  void *parameters[] = {(void *)&holding->address, &value, &nanoseconds};
  MUST(cuLaunchKernel(accumulate, 1, 1, 1, 32, 1, 1, 0, stream, parameters, NULL));
  MUST(cuMemcpyDtoDAsync(holding->address + FAR, holding->address, 8, stream));
}

static void take(struct holding *holding, enum route route, CUstream stream) {
  *holding = (struct holding){.route = route};
  if (route == PLAIN) MUST(cuMemAlloc(&holding->address, SIZE));
  if (route == ASYNC) MUST(cuMemAllocAsync(&holding->address, SIZE, stream));
  if (route == VMM) take_mapped(&holding->address);
  MUST(cuMemsetD8Async(holding->address, 0, 8, stream));
  queue_step(holding, 0, stream);
}

static void check(const struct holding *holding, CUstream stream) {
  uint64_t sum;
  MUST(cuStreamSynchronize(stream)); /* outside the door, so that the mover meets queued work */
  MUST(cuMemcpyDtoHAsync(&sum, holding->address + FAR, sizeof sum, stream));
  MUST(sum != holding->sum);
}

/* With work still queued on it, where the route allows that. */
static void give_back(const struct holding *holding, CUstream stream) {
  check(holding, stream);
  if (holding->route == VMM) {
    MUST(cuMemUnmap(holding->address, SIZE));
    MUST(cuMemAddressFree(holding->address, SIZE));
    return;
  }
  queue_step(holding, 1, stream);
  MUST(holding->route == ASYNC ? cuMemFreeAsync(holding->address, stream)
                               : cuMemFree(holding->address));
}

static void replay_step(const struct holding *holding, uint64_t value, CUstream stream) {
  CUgraph graph;
  CUgraphExec executable;
  MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  queue_step(holding, value, stream);
  MUST(cuStreamEndCapture(stream, &graph));
  MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
  MUST(cuGraphLaunch(executable, stream));
  MUST(cuGraphExecDestroy(executable));
  MUST(cuGraphDestroy(graph));
}

/* It leaves a region to end with the context, and a freed one whose event does. */
static void use_another_context(void) {
  CUcontext other;
  CUdeviceptr plain, pooled;
  MUST(cuCtxCreate(&other, NULL, 0, 0));
  MUST(cuMemAlloc(&plain, SIZE));
  MUST(cuMemAllocAsync(&pooled, SIZE, NULL));
  MUST(cuMemsetD8Async(plain, 1, 8, NULL));
  MUST(cuMemFreeAsync(pooled, NULL));
  MUST(cuCtxDestroy(other));
}

static void fork_once(void) {
  int status;
  pid_t child = fork();
  if (!child) _exit(0);
  MUST(waitpid(child, &status, 0) != child || status);
}

static void *race(void *number) {
  unsigned seed = (unsigned)(size_t)number;
  struct holding kept[KEPT];
  CUstream stream;
  MUST(cuCtxSetCurrent(context));
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (int i = 0; i < KEPT; i++) take(&kept[i], (enum route)i, stream);
  for (long wakes = 0, bytes; wakes < wakes_wanted; forced_figures(&wakes, &bytes)) {
    struct holding *holding = &kept[rand_r(&seed) % KEPT];
    uint64_t value = (uint64_t)rand_r(&seed);
    int choice = rand_r(&seed) % 100;
    if (choice < 55) {
      (choice < 45 ? queue_step : replay_step)(holding, value, stream);
      holding->sum = holding->sum * 31 + value;
    } else if (choice < 75) {
      give_back(holding, stream);
      take(holding, (enum route)(value % ROUTES), stream);
    } else if (choice < 90) {
      check(holding, stream);
    } else if (!number) {
      (choice < 99 ? use_another_context : fork_once)();
    }
  }
  for (int i = 0; i < KEPT; i++) give_back(&kept[i], stream);
  return NULL;
}

int main(int count, char **arguments) {
  pthread_t threads[THREADS];
  CUmodule module;
  long wakes, bytes;
  MUST(count != 2);
  wakes_wanted = atol(arguments[1]);
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  MUST(cuModuleLoadData(&module, ""));
  MUST(cuModuleGetFunction(&accumulate, module, "accumulate"));
  for (size_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, race, (void *)i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  MUST(cuCtxSynchronize());
  forced_figures(&wakes, &bytes);
  printf("%ld\n", bytes);
  take(&(struct holding){0}, PLAIN, NULL); /* so that the exit can meet a move */
  return 0;
}
