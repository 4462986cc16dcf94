/* Launching kernels. */
#include <string.h>

#include "graph.h"

enum { SHORT_KERNEL_NS = 3000, MAX_THREADS_PER_BLOCK = 1024 };

#define PARAMETER_BUFFER_POINTER ((void *)1)

/* Every parameter of the known kernels is 64 bits wide. */
static CUresult read_arguments(void **arguments, void **extra, size_t count, uint64_t *values) {
  if (arguments) {
    for (size_t i = 0; i < count; i++) memcpy(&values[i], arguments[i], sizeof *values);
    return CUDA_SUCCESS;
  }
  for (; extra && extra[0]; extra += 2) {
    if (extra[0] != PARAMETER_BUFFER_POINTER) continue;
    memcpy(values, extra[1], count * sizeof *values);
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

static CUresult describe_kernel(CUfunction function, void **arguments, void **extra, Op *op) {
  *op = (Op){.kind = function->kind, .duration_ns = SHORT_KERNEL_NS};
  if (!function->is_known) return CUDA_SUCCESS;
  uint64_t values[3];
  TRY(read_arguments(arguments, extra, op->kind == OP_ACCUMULATE ? 3 : 1, values));
  if (op->kind == OP_SPIN) {
    op->duration_ns = values[0];
  } else if (op->kind == OP_FAULT) {
    op->duration_ns = values[0];
    op->watched = true; /* It ends the waits of other streams. */
  } else if (op->kind == OP_ACCUMULATE) {
    op->target = values[0];
    op->value = values[1];
    op->duration_ns = values[2];
  } else {
    op->target = values[0];
    /* Another process may be waiting for the flag, whether or not this one waits for the kernel. */
    op->watched = op->kind == OP_SET_FLAG;
  }
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
  ENTER();
  if (!config || !config->gridDimX || !config->gridDimY || !config->gridDimZ) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
  if (!threads || threads > MAX_THREADS_PER_BLOCK) return CUDA_ERROR_INVALID_VALUE;
  CUstream stream = config->hStream;
  TRY(stream_resolve_for_use(&stream));
  if (!function || function->context_id != stream->context->id) return CUDA_ERROR_INVALID_HANDLE;
  Op op;
  TRY(describe_kernel(function, arguments, extra, &op));
  if (stream->capture) {
    Node node = {.type = NODE_KERNEL, .op = op, .local_bytes = function->local_bytes};
    return capture_add_node(stream, node);
  }
  TRY(limits_fit_stack(stream->context, function->local_bytes));
  return stream_submit(stream, &op, 1, NULL);
}

CUresult cuLaunchKernel(LAUNCH_PARAMETERS, void **extra) {
  CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                           block_z, shared_bytes, stream, NULL,    0};
  return cuLaunchKernelEx(&config, function, arguments, extra);
}

CUresult cuLaunchCooperativeKernel(LAUNCH_PARAMETERS) {
  return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                        stream, arguments, NULL);
}
