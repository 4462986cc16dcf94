/* Stands in the place of libcuda.so.1, or with FOR_NVML of libnvidia-ml.so.1. It is linked to the
 * real one, where every name that it does not define is found. Its own names jump to the shim. */
#include <dlfcn.h>
#include <elf.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda_driver.h"
#include "host.h"
#include "names.h"

#define EXPORT __attribute__((visibility("default")))

/* EACH(name) is applied to each of this library's hooks. */
#define SKIP(...)
#define TAKE(name, ...) EACH(name)
#ifdef FOR_NVML
#define REAL REAL_NVML
#define IN_CUDA SKIP
#define IN_NVML TAKE
#define SERVES_MONITORS true
enum { NOT_READY = 1, NOT_FOUND = 13 }; /* NVML_ERROR_UNINITIALIZED, and _FUNCTION_NOT_FOUND */
#else
#define REAL REAL_CUDA
#define IN_CUDA TAKE
#define IN_NVML SKIP
#define SERVES_MONITORS false
enum { NOT_READY = CUDA_ERROR_NOT_INITIALIZED, NOT_FOUND = CUDA_ERROR_NOT_FOUND };
#endif

static int not_ready(void) { return NOT_READY; }
static int not_found(void) { return NOT_FOUND; }

#define EACH(name)                                                                      \
  EXPORT void name(void);                                                               \
  __attribute__((used)) void *target_of_##name = (void *)not_ready;                     \
  __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name    \
          ":\n  endbr64\n  jmp *target_of_" #name "(%rip)\n.size " #name ", . - " #name \
          "\n.popsection\n");
#define HOOK IN_CUDA
#define LAUNCH IN_CUDA
#define NVML_HOOK IN_NVML
#include "hooks.def"
#undef EACH

static const struct entry {
  const char *name;
  void *code, **target;
} entries[] = {
#define EACH(name) {#name, (void *)name, &target_of_##name},
#define HOOK IN_CUDA
#define LAUNCH IN_CUDA
#define NVML_HOOK IN_NVML
#include "hooks.def"
};

enum { ENTRIES = sizeof entries / sizeof *entries };

static void *real, *hooks[ENTRIES];

/* For the shim, which is given this library when it asks for the driver. */
EXPORT void *gpuwarden_real_library(void) { return real; }

/* Programs choose between a call's versions by which names exist, as Numba does, so we must not
 * have one that the driver lacks. The loader passes over a symbol whose value is 0. */
static void withdraw(void *code) {
  Dl_info info;
  Elf64_Sym *symbol = NULL;
  if (!dladdr1(code, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol) return;
  void *page = (void *)((uintptr_t)&symbol->st_value & -(uintptr_t)getpagesize());
  if (mprotect(page, 1, PROT_READ | PROT_WRITE)) return;
  symbol->st_value = 0;
  mprotect(page, 1, PROT_READ);
}

static void use_hooks(void) {
  for (size_t i = 0; i < ENTRIES; i++) {
    if (hooks[i]) __atomic_store_n(entries[i].target, hooks[i], __ATOMIC_RELEASE);
  }
}

/* Without the shim, as when its file has been deleted, each name leads to the driver. */
__attribute__((constructor)) static void bind_entries(void) {
  bool is_unasked = host_led_here();
  real = dlopen(REAL, RTLD_LAZY);
  void *shim = is_unasked ? host_open_shim() : dlopen(SHIM_FILE, RTLD_LAZY);
  void *(*hook_for)(void *, const char *) = shim ? dlsym(shim, "gpuwarden_hook_for") : NULL;
  void (*when_welcomed)(void (*)(void)) = shim ? dlsym(shim, "gpuwarden_when_welcomed") : NULL;
  bool waits = SERVES_MONITORS && is_unasked && when_welcomed && host_is_system_account();
  for (size_t i = 0; real && i < ENTRIES; i++) {
    hooks[i] = (hook_for ?: dlsym)(real, entries[i].name);
    void *target = waits ? dlsym(real, entries[i].name) : hooks[i];
    *entries[i].target = target ?: (void *)not_found;
    if (!target) withdraw(entries[i].code);
  }
  if (waits) when_welcomed(use_hooks);
  dlerror(); /* Our failed look-ups are not the program's. */
}
