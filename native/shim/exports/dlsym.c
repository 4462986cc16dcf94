/* dlsym, wrapped for when the shim is a preload, and no front stands before the driver. */
#include <dlfcn.h>

#include "driver.h"
#include "hooks.h"

#ifndef __x86_64__
#error "The dlsym trampoline is written for x86-64 only."
#endif

static void *lookup_hooked(void *handle, const char *name) {
  bool loaded = name[0] == 'c' ? driver_present() : nvml_find(false);
  void *found = real_dlsym(handle, name);
  if (loaded) return hooks_swap(found);
  /* Our own exports must not make a program believe that it has a driver. */
  return found == hooks_find(name) ? real_dlsym(RTLD_NEXT, name) : found;
}

RUNS_EARLY __attribute__((used)) lookup_function dlsym_route(void *handle, const char *name) {
  bool nvidia = name && ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v'));
  bool ours = handle != RTLD_NEXT && nvidia && hooks_find(name);
  return ours ? lookup_hooked : next_dlsym();
}

/* The C library reads the return address to learn who is asking, which decides RTLD_NEXT and
 * RTLD_DEFAULT. Only a jump keeps it, and C cannot promise one at every optimisation level. */
__asm__(
    ".pushsection .text\n"
    ".globl dlsym\n"
    ".type dlsym, @function\n"
    "dlsym:\n"
    "  .cfi_startproc\n"
    "  endbr64\n"
    "  sub $24, %rsp\n"
    "  .cfi_adjust_cfa_offset 24\n"
    "  mov %rdi, (%rsp)\n"
    "  mov %rsi, 8(%rsp)\n"
    "  call dlsym_route\n"
    "  mov (%rsp), %rdi\n"
    "  mov 8(%rsp), %rsi\n"
    "  add $24, %rsp\n"
    "  .cfi_adjust_cfa_offset -24\n"
    "  jmp *%rax\n"
    "  .cfi_endproc\n"
    ".size dlsym, . - dlsym\n"
    ".popsection\n");
