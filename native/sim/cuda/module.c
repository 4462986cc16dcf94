/* Modules. An image is never read: a kernel's name alone says what it does. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct CUmod_st {
  uint64_t context_id;
  CUfunction functions;
};

static const struct {
  const char *name;
  OpKind kind;
} known_kernels[] = {
    {"spin", OP_SPIN},
    {"accumulate", OP_ACCUMULATE},
    {"wait_flag", OP_WAIT_FLAG},
    {"set_flag", OP_SET_FLAG},
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER();
  if (!module || !image) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  if (!(*module = calloc(1, sizeof **module))) return CUDA_ERROR_OUT_OF_MEMORY;
  (*module)->context_id = context->id;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module, const char *name) {
  ENTER();
  if (!found || !name) return CUDA_ERROR_INVALID_VALUE;
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  for (*found = module->functions; *found; *found = (*found)->next) {
    if (strcmp((*found)->name, name) == 0) return CUDA_SUCCESS;
  }
  CUfunction function = calloc(1, sizeof *function + strlen(name) + 1);
  if (!function) return CUDA_ERROR_OUT_OF_MEMORY;
  strcpy(function->name, name);
  function->context_id = module->context_id;
  function->kind = OP_SPIN;
  for (size_t i = 0; i < COUNT(known_kernels); i++) {
    if (strcmp(known_kernels[i].name, name) != 0) continue;
    function->kind = known_kernels[i].kind;
    function->is_known = true;
  }
  function->next = module->functions;
  *found = module->functions = function;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER();
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  while (module->functions) {
    CUfunction function = module->functions;
    module->functions = function->next;
    free(function);
  }
  free(module);
  return CUDA_SUCCESS;
}
