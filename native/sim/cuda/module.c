/* Modules. A kernel's name alone says what it does; an image gives only the sizes of arrays. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { FUNCTION_LOCAL_BYTES = 3, FUNCTION_ATTRIBUTE_COUNT = 16 };

struct CUmod_st {
  uint64_t context_id;
  CUfunction functions;
  CUdeviceptr globals; /* 0 if it has none. */
  char text[];
};

static const struct {
  const char *name;
  OpKind kind;
} known_kernels[] = {
    {"spin", OP_SPIN},         {"accumulate", OP_ACCUMULATE}, {"wait_flag", OP_WAIT_FLAG},
    {"set_flag", OP_SET_FLAG}, {"fault", OP_FAULT},
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER();
  if (!module || !image) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  CUmodule loaded = calloc(1, sizeof *loaded + strlen(image) + 1);
  if (!loaded) return CUDA_ERROR_OUT_OF_MEMORY;
  loaded->context_id = context->id;
  strcpy(loaded->text, image);
  uint64_t size = ptx_global_bytes(image);
  CUresult result =
      size ? memory_allocate(context, MEMORY_OPAQUE, size, &loaded->globals) : CUDA_SUCCESS;
  if (result == CUDA_SUCCESS) {
    *module = loaded;
  } else {
    free(loaded);
  }
  return result;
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
  function->local_bytes = ptx_local_bytes(module->text, name);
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
  /* This fails, harmlessly, if the memory has gone with its context. */
  Request request = {
      .kind = REQUEST_FREE, .context = module->context_id, .address = module->globals};
  if (module->globals) link_call(request, NULL);
  free(module);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, int attribute, CUfunction function) {
  ENTER();
  if (!value || attribute < 0 || attribute >= FUNCTION_ATTRIBUTE_COUNT) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (!function) return CUDA_ERROR_INVALID_HANDLE;
  *value = attribute == FUNCTION_LOCAL_BYTES ? (int)function->local_bytes : 0;
  return CUDA_SUCCESS;
}
