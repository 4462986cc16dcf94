/* Stream memory operations: waiting on a word of registered host memory, and writing one. */
#include "driver.h"

enum { WAIT_VALUE_32 = 1, WRITE_VALUE_32 = 2, WAIT_GEQ = 0, WAIT_EQ = 1 };
enum { MAX_BATCH = 255 };

static _Atomic unsigned queued_count;

unsigned cuSimCountWordOperations(void) { return queued_count; }

/* Both kinds are watched, because other processes change and read the words as time passes. */
static CUresult describe(const WordOperation *operation, Op *op) {
  *op = (Op){.watched = true, .target = operation->address, .value = operation->value};
  if (operation->type == WAIT_VALUE_32 && operation->flags <= WAIT_EQ) {
    op->kind = operation->flags == WAIT_GEQ ? OP_WAIT_WORD_REACHES : OP_WAIT_WORD_EQUALS;
  } else if (operation->type == WRITE_VALUE_32 && !operation->flags) {
    op->kind = OP_WRITE_WORD;
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  bool is_word =
      op->target % sizeof(uint32_t) == 0 && host_memory_owner(op->target, sizeof(uint32_t));
  return is_word ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamBatchMemOp_v2(CUstream stream, unsigned count, WordOperation *operations,
                               unsigned flags) {
  ENTER();
  if (!operations || !count || count > MAX_BATCH || flags) return CUDA_ERROR_INVALID_VALUE;
  TRY(stream_resolve_uncaptured(&stream));
  int unit;
  TRY(device_card(stream->context->device, &unit));
  if (!link_has_word_operations(unit)) return CUDA_ERROR_NOT_SUPPORTED;
  Op ops[MAX_BATCH];
  for (unsigned i = 0; i < count; i++) TRY(describe(&operations[i], &ops[i]));
  queued_count += count;
  return stream_submit(stream, ops, count, NULL);
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value,
                                unsigned flags) {
  WordOperation wait = {.type = WAIT_VALUE_32, .address = address, .value = value, .flags = flags};
  return cuStreamBatchMemOp_v2(stream, 1, &wait, 0);
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, uint32_t value,
                                 unsigned flags) {
  WordOperation write = {
      .type = WRITE_VALUE_32, .address = address, .value = value, .flags = flags};
  return cuStreamBatchMemOp_v2(stream, 1, &write, 0);
}
