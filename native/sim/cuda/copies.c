/* Copies and memsets. Those within a card occupy it, and the rest only their stream. */
#include <string.h>

#include "graph.h"

/* An H100's, in GB/s, which is bytes a nanosecond. A copy both reads and writes. */
enum { FILL_SPEED = 2800, COPY_SPEED = FILL_SPEED / 2, LINK_SPEED = 55 };
enum { SHORTEST_NS = 2000 };

typedef enum { ASYNC, BLOCKING } Form;
typedef enum { DEVICE, EITHER } Side;

static uint64_t duration_ns(size_t size, unsigned speed) { return MAX(SHORTEST_NS, size / speed); }

static CUresult submit(CUstream stream, NodeType type, Op op) {
  if (stream->capture) return capture_add_node(stream, (Node){.type = type, .op = op});
  return stream_submit(stream, &op, 1, NULL);
}

static CUresult resolve(CUstream *stream, bool can_be_captured) {
  return can_be_captured ? stream_resolve_for_use(stream) : stream_resolve_uncaptured(stream);
}

static CUresult locate(CUdeviceptr address, size_t size, Side side, Place *place) {
  *place = pointer_locate(address, size);
  bool overruns = !place->is_known && pointer_locate(address, 1).device != NO_DEVICE;
  bool is_valid = address && !overruns && (place->is_known || side != DEVICE);
  return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Between a card's memory and this process's. One of `sent` and `received` is NULL. */
static CUresult exchange(Place place, CUdeviceptr device, const char *sent, char *received,
                         size_t size) {
  if (received) memset(received, 0, size);
  size = place.context ? MIN(size, STORED_BYTES) : 0;
  for (size_t at = 0; at < size; at += MAX_PAYLOAD) {
    Request request = {.kind = sent ? REQUEST_WRITE : REQUEST_READ, .address = device + at};
    TRY(link_transfer(request, sent ? sent + at : NULL, received ? received + at : NULL,
                      MIN(size - at, MAX_PAYLOAD)));
  }
  return CUDA_SUCCESS;
}

static CUresult copy(CUdeviceptr to, Side to_side, CUdeviceptr from, Side from_side, size_t size,
                     CUstream stream, Form form) {
  ENTER();
  if (!size) return stream_resolve(&stream);
  Place target, source;
  TRY(locate(to, size, to_side, &target));
  TRY(locate(from, size, from_side, &source));
  bool is_pageable = !target.is_known || !source.is_known;
  TRY(resolve(&stream, form == ASYNC && !is_pageable));

  bool to_host = target.device == NO_DEVICE, from_host = source.device == NO_DEVICE;
  bool is_within = !to_host && target.device == source.device;
  Op op = {.kind = is_within ? OP_COPY : OP_TRANSFER,
           .duration_ns = duration_ns(size, is_within ? COPY_SPEED : LINK_SPEED),
           .target = to,
           .value = from,
           .size = size};
  if (!is_pageable && (form == ASYNC || (!to_host && !from_host))) {
    return submit(stream, NODE_COPY, op);
  }
  /* The caller waits, and then moves the data itself. */
  op.size = 0;
  TRY(stream_submit(stream, &op, 1, NULL));
  TRY(stream_synchronize(stream));
  if (!to_host) return exchange(target, to, (char *)from, NULL, size);
  if (!from_host) return exchange(source, from, NULL, (char *)to, size);
  if ((target.is_known && !target.context) || (source.is_known && !source.context)) {
    return CUDA_SUCCESS; /* Host pools and mappings hold no data. */
  }
  memmove((void *)to, (void *)from, size);
  return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr to, uint32_t word, size_t width, size_t count, CUstream stream,
                     Form form) {
  ENTER();
  if (!count) return stream_resolve(&stream);
  size_t size;
  if (to % width || __builtin_mul_overflow(width, count, &size)) return CUDA_ERROR_INVALID_VALUE;
  if (pointer_locate(to, size).device == NO_DEVICE) return CUDA_ERROR_INVALID_VALUE;
  TRY(resolve(&stream, form == ASYNC));
  Op op = {.kind = OP_FILL,
           .duration_ns = duration_ns(size, FILL_SPEED),
           .target = to,
           .value = width == 1 ? word * 0x01010101 : word,
           .size = size};
  return submit(stream, NODE_FILL, op);
}

#define UNPACK(...) __VA_ARGS__

/* Defines a call's blocking and asynchronous forms, each for both kinds of default stream. */
#define FOUR_FORMS(blocking, async, parameters, function, ...)                               \
  CUresult blocking parameters { return function(__VA_ARGS__, CU_STREAM_LEGACY, BLOCKING); } \
  CUresult blocking##_ptds parameters {                                                      \
    return function(__VA_ARGS__, CU_STREAM_PER_THREAD, BLOCKING);                            \
  }                                                                                          \
  CUresult async(UNPACK parameters, CUstream stream) {                                       \
    return function(__VA_ARGS__, stream, ASYNC);                                             \
  }                                                                                          \
  CUresult async##_ptsz(UNPACK parameters, CUstream stream) {                                \
    return function(__VA_ARGS__, stream ? stream : CU_STREAM_PER_THREAD, ASYNC);             \
  }

FOUR_FORMS(cuMemcpy, cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t size), copy, to,
           EITHER, from, EITHER, size)
FOUR_FORMS(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, (CUdeviceptr to, CUdeviceptr from, size_t size),
           copy, to, DEVICE, from, DEVICE, size)
FOUR_FORMS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, (void *to, CUdeviceptr from, size_t size), copy,
           (uintptr_t)to, EITHER, from, DEVICE, size)
FOUR_FORMS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, (CUdeviceptr to, const void *from, size_t size),
           copy, to, DEVICE, (uintptr_t)from, EITHER, size)
FOUR_FORMS(cuMemsetD8_v2, cuMemsetD8Async, (CUdeviceptr to, unsigned char byte, size_t count), fill,
           to, (uint32_t)byte, 1, count)
FOUR_FORMS(cuMemsetD32_v2, cuMemsetD32Async, (CUdeviceptr to, unsigned word, size_t count), fill,
           to, word, sizeof word, count)
