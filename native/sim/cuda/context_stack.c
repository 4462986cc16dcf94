/* Each thread's stack of contexts. */
#include "driver.h"

enum { STACK_DEPTH = 64 };

static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

bool context_stack_is_full(void) { return depth == STACK_DEPTH; }

void context_push(CUcontext context) { stack[depth++] = context; }

CUcontext context_top(void) { return depth ? stack[depth - 1] : NULL; }

CUcontext context_pop(void) { return depth ? stack[--depth] : NULL; }

CUresult context_current(CUcontext *context) {
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stack[depth - 1];
  if (!(*context)->id) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  if ((*context)->primary) *context = (*context)->primary;
  return CUDA_SUCCESS;
}

CUcontext context_current_green(void) {
  return depth && context_top()->primary ? context_top() : NULL;
}
