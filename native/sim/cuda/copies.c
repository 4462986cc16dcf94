/* Copies and memsets. Those within a card occupy it, and the rest only their stream. */
#include <string.h>

#include "graph.h"

/* An H100's, in GB/s, which is bytes a nanosecond. A copy both reads and writes. */
enum { FILL_SPEED = 2800, COPY_SPEED = FILL_SPEED / 2, PEER_SPEED = 55 };

typedef enum { ASYNC, BLOCKING } Form;
typedef enum { DEVICE, EITHER, IN_NAMED_CONTEXT } Side;

static uint64_t duration_ns(size_t size, unsigned speed) {
  return MAX(SHORTEST_COPY_NS, size / speed);
}

static CUresult submit(CUstream stream, NodeType type, Op op) {
  if (stream->capture) return capture_add_node(stream, (Node){.type = type, .op = op});
  return stream_submit(stream, &op, 1, NULL);
}

static CUresult resolve(CUstream *stream, bool can_be_captured) {
  return can_be_captured ? stream_resolve_for_use(stream) : stream_resolve_uncaptured(stream);
}

static CUresult locate(CUdeviceptr address, size_t size, Side side, Place *place) {
  *place = pointer_locate(address, size);
  if (place->kind != PLACE_UNKNOWN) return CUDA_SUCCESS;
  bool is_pageable = address && side == EITHER && !addresses_are_taken(address) &&
                     pointer_locate(address, 1).device == NO_DEVICE;
  return is_pageable ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult check_access(Place place, CUdeviceptr address, size_t size, CUstream stream,
                             int flags) {
  bool is_allowed = place.kind != PLACE_VIRTUAL ||
                    virtual_memory_allows(address, size, stream->context->device, flags);
  return is_allowed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Whether this process can reach the bytes by itself. */
static bool is_own(Place place) {
  return place.kind == PLACE_UNKNOWN || place.kind == PLACE_REGISTERED;
}

/* The server times a transfer that uses a link. */
static CUresult choose_link(Op *op, CUdevice target, CUdevice source) {
  if ((target == NO_DEVICE) == (source == NO_DEVICE)) return CUDA_SUCCESS;
  int unit;
  TRY(device_card(target == NO_DEVICE ? source : target, &unit));
  op->direction = target == NO_DEVICE ? LINK_TO_HOST : LINK_FROM_HOST;
  op->link_card = parent_of(unit);
  return CUDA_SUCCESS;
}

/* Between a card's memory and this process's. One of `sent` and `received` is NULL. */
static CUresult exchange(Place place, CUdeviceptr device, const char *sent, char *received,
                         size_t size) {
  if (received) memset(received, 0, size);
  int unit = 0;
  if (place.device != NO_DEVICE) TRY(device_card(place.device, &unit));
  if (!link_has_contents(unit)) size = MIN(size, STORED_BYTES);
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
  bool is_pageable = target.kind == PLACE_UNKNOWN || source.kind == PLACE_UNKNOWN;
  TRY(resolve(&stream, form == ASYNC && !is_pageable));
  bool names_contexts = to_side == IN_NAMED_CONTEXT;
  if (!names_contexts) {
    TRY(check_access(target, to, size, stream, ACCESS_READ_WRITE));
    TRY(check_access(source, from, size, stream, ACCESS_READ));
  }

  bool to_host = target.device == NO_DEVICE, from_host = source.device == NO_DEVICE;
  bool is_within = !to_host && target.device == source.device;
  Op op = {.kind = is_within ? OP_COPY : OP_TRANSFER,
           .duration_ns = duration_ns(size, is_within ? COPY_SPEED : PEER_SPEED),
           .names_contexts = names_contexts,
           .target = to,
           .value = from,
           .size = size};
  TRY(choose_link(&op, target.device, source.device));
  if (!is_pageable && (form == ASYNC || (!to_host && !from_host))) {
    return submit(stream, NODE_COPY, op);
  }
  /* The caller waits, and then moves the data itself if either end is its own. */
  bool moves_itself = is_own(target) || is_own(source);
  if (moves_itself) op.target = op.value = 0;
  TRY(stream_submit(stream, &op, 1, NULL));
  TRY(stream_synchronize(stream));
  if (!moves_itself) return CUDA_SUCCESS;
  if (!is_own(target)) return exchange(target, to, (char *)from, NULL, size);
  if (!is_own(source)) return exchange(source, from, NULL, (char *)to, size);
  memmove((void *)to, (void *)from, size);
  return CUDA_SUCCESS;
}

static CUresult copy_peer(CUdeviceptr to, CUcontext theirs, CUdeviceptr from, CUcontext ours,
                          size_t size, CUstream stream, Form form) {
  if (!theirs || !ours) return CUDA_ERROR_INVALID_CONTEXT;
  return copy(to, IN_NAMED_CONTEXT, from, IN_NAMED_CONTEXT, size, stream, form);
}

static CUresult fill(CUdeviceptr to, uint32_t word, size_t width, size_t count, CUstream stream,
                     Form form) {
  ENTER();
  if (!count) return stream_resolve(&stream);
  size_t size;
  if (to % width || __builtin_mul_overflow(width, count, &size)) return CUDA_ERROR_INVALID_VALUE;
  Place place = pointer_locate(to, size);
  if (place.device == NO_DEVICE) return CUDA_ERROR_INVALID_VALUE;
  TRY(resolve(&stream, form == ASYNC));
  TRY(check_access(place, to, size, stream, ACCESS_READ_WRITE));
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
FOUR_FORMS(cuMemcpyPeer, cuMemcpyPeerAsync,
           (CUdeviceptr to, CUcontext theirs, CUdeviceptr from, CUcontext ours, size_t size),
           copy_peer, to, theirs, from, ours, size)
FOUR_FORMS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, (void *to, CUdeviceptr from, size_t size), copy,
           (uintptr_t)to, EITHER, from, DEVICE, size)
FOUR_FORMS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, (CUdeviceptr to, const void *from, size_t size),
           copy, to, DEVICE, (uintptr_t)from, EITHER, size)
FOUR_FORMS(cuMemsetD8_v2, cuMemsetD8Async, (CUdeviceptr to, unsigned char byte, size_t count), fill,
           to, (uint32_t)byte, 1, count)
FOUR_FORMS(cuMemsetD32_v2, cuMemsetD32Async, (CUdeviceptr to, unsigned word, size_t count), fill,
           to, word, sizeof word, count)
