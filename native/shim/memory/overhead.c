/* Memory that the driver takes for code and stacks. Only NVML shows how much, but a stack grows by
 * so much, and so predictably, that room for it is reserved beforehand. */
#include "accounts/slice.h"
#include "memory.h"

enum { KERNEL_BITS = 15, KERNELS = 1 << KERNEL_BITS, PROBES = 8 };

static _Atomic uintptr_t seen[KERNELS];

int64_t overhead_threads(const struct card *card) {
  int units = 0, threads = 0;
  driver.cuDeviceGetAttribute(&units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card->device);
  driver.cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                              card->device);
  return (int64_t)units * threads;
}

/* Where the kernel is noted, or would be. */
static _Atomic uintptr_t *place_of(uintptr_t kernel) {
  uint64_t home = kernel * UINT64_C(0x9e3779b97f4a7c15) >> (64 - KERNEL_BITS);
  for (uint64_t at = home; at < home + PROBES; at++) {
    uintptr_t there = seen[at % KERNELS];
    if (!there || there == kernel) return &seen[at % KERNELS];
  }
  return &seen[home];
}

void overhead_forget_kernels(void) {
  for (int at = 0; at < KERNELS; at++) {
    if (seen[at]) seen[at] = 0;
  }
}

static int64_t growth_to(const struct card *card, int limit, size_t value) {
  size_t current;
  if (DRIVER_TRY(cuCtxGetLimit, &current, limit) || value <= current) return 0;
  return product(value - current,
                 limit == CU_LIMIT_STACK_SIZE ? (uint64_t)overhead_threads(card) : 1);
}

/* A launch takes either a function or a context-free kernel, and each has its own query. */
static size_t stack_of(CUfunction kernel, CUdevice device) {
  int bytes = 0;
  if (DRIVER_TRY(cuFuncGetAttribute, &bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel)) {
    DRIVER_TRY(cuKernelGetAttribute, &bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel, device);
  }
  return (size_t)bytes;
}

bool overhead_reserve(CUfunction kernel, CUstream stream, struct pending_allocation *pending) {
  CUcontext context = NULL; /* One context-free kernel can run on several cards. */
  if (charges_cards_in_use > 1) driver.cuCtxGetCurrent(&context);
  uintptr_t key = (uintptr_t)kernel ^ (uintptr_t)context << 17;
  _Atomic uintptr_t *place = place_of(key);
  if (!kernel || *place == key || driver_is_capturing(stream)) return true;
  struct card *card = charges_current_card();
  if (!card) return true;
  int mode = driver_relax();
  int64_t growth = growth_to(card, CU_LIMIT_STACK_SIZE, stack_of(kernel, card->device));
  driver_restore(mode);
  *pending = (struct pending_allocation){card, growth, false};
  if (growth && !room_reserve(pending)) return false;
  *place = key;
  return true;
}

CUresult overhead_settle(const struct pending_allocation *pending, CUresult result) {
  if (!pending->card) return result;
  charges_lock();
  charges_doubt(pending->card, result == CUDA_SUCCESS ? pending->bytes : 0);
  charges_release(pending);
  charges_unlock(pending->card);
  return slice_answered(pending->card, result);
}

CUresult overhead_set_limit(int limit, size_t value) {
  struct pending_allocation pending = {.card = charges_current_card()};
  if (pending.card && limit >= CU_LIMIT_STACK_SIZE && limit <= CU_LIMIT_MALLOC_HEAP_SIZE) {
    pending.bytes = growth_to(pending.card, limit, value);
  }
  if (pending.bytes && !room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  if (limit == CU_LIMIT_STACK_SIZE) overhead_forget_kernels(); /* They may now need more again. */
  return overhead_settle(&pending, driver.cuCtxSetLimit(limit, value));
}

CUresult overhead_changed(CUresult result) {
  if (result == CUDA_SUCCESS) charges_doubt_all();
  return result;
}
