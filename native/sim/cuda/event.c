/* Events. */
#include <stdio.h>
#include <stdlib.h>

#include "graph.h"

enum { EVENT_DISABLE_TIMING = 2, EVENT_ALL_FLAGS = 7, WAIT_EXTERNAL = 1 };

struct CUevent_st {
  CUcontext context; /* NULL once it is destroyed. */
  const char *fate;
  bool has_timing;
  Position position;   /* Its count is 0 until the event is recorded. */
  uint64_t capture_id; /* Set if it was last recorded in a capture. */
  Ancestry ancestry;
};

static struct CUevent_st events[MAX_EVENTS];
static size_t created_count;

/* The real driver may crash on a stale event, or may seem to work. A test must not pass on luck. */
static CUresult check_handle(CUevent event, const char *call) {
  if ((uintptr_t)event - (uintptr_t)events >= sizeof events) return CUDA_ERROR_INVALID_HANDLE;
  if (event->context) return CUDA_SUCCESS;
  fprintf(stderr, "simulated driver: %s on an event %s\n", call,
          event->fate ? event->fate : "that was never created");
  abort();
}

static CUresult check_not_captured(CUevent event) {
  if (!event->capture_id) return CUDA_SUCCESS;
  Capture *capture = capture_find(event->capture_id);
  return capture ? capture_break(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

void events_forget(CUcontext context) {
  for (size_t i = 0; i < MIN(created_count, MAX_EVENTS); i++) {
    if (events[i].context != context) continue;
    events[i] = (struct CUevent_st){.fate = "of a destroyed context"};
  }
}

CUresult cuEventCreate(CUevent *created, unsigned flags) {
  ENTER();
  if (!created || flags > EVENT_ALL_FLAGS) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  /* Handles are reused as late as possible, so that a stale one is noticed. */
  for (size_t tried = 0; tried < MAX_EVENTS; tried++) {
    CUevent event = &events[created_count++ % MAX_EVENTS];
    if (event->context) continue;
    *event = (struct CUevent_st){.context = context, .has_timing = !(flags & EVENT_DISABLE_TIMING)};
    *created = event;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER();
  TRY(check_handle(event, __func__));
  *event = (struct CUevent_st){.fate = "that was destroyed"};
  return CUDA_SUCCESS;
}

static Op new_recording(CUevent event) {
  event->capture_id = 0;
  Op op = {.kind = OP_EVENT, .watched = true, .target = event - events};
  op.value = ++link_stamp(op.target)->recording;
  return op;
}

CUresult events_record_context(CUevent event, CUcontext context, CUcontext green) {
  TRY(check_handle(event, "cuCtxRecordEvent"));
  if (context != event->context) return CUDA_ERROR_INVALID_HANDLE;
  TRY(capture_check_context_wait(context));
  return streams_follow(context, green, new_recording(event), &event->position);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER();
  TRY(check_handle(event, __func__));
  TRY(stream_resolve_for_use(&stream));
  if (stream->context != event->context) return CUDA_ERROR_INVALID_HANDLE;
  if (stream->capture) {
    TRY(capture_health(stream->capture));
    event->capture_id = capture_id(stream->capture);
    event->ancestry = stream->ancestry;
    return CUDA_SUCCESS;
  }
  Op op = new_recording(event);
  return stream_submit(stream, &op, 1, &event->position);
}

CUresult cuEventQuery(CUevent event) {
  ENTER();
  TRY(check_handle(event, __func__));
  TRY(check_not_captured(event));
  TRY(capture_check_unsafe_call());
  TRY(link_query(event->position));
  return link_check_health(event->context->id);
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER();
  TRY(check_handle(event, __func__));
  TRY(check_not_captured(event));
  TRY(capture_check_unsafe_call());
  uint64_t context_id = event->context->id;
  TRY(link_wait(event->position));
  TRY(link_check_health(context_id));
  return frees_observe();
}

static CUresult read_time(CUevent event, uint64_t *time_ns) {
  TRY(check_not_captured(event));
  if (!event->has_timing || !event->position.count) return CUDA_ERROR_INVALID_HANDLE;
  TRY(link_query(event->position));
  TRY(link_check_health(event->context->id));
  *time_ns = link_stamp(event - events)->time_ns;
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  ENTER();
  if (!milliseconds) return CUDA_ERROR_INVALID_VALUE;
  TRY(check_handle(start, __func__));
  TRY(check_handle(end, __func__));
  if (start->context != end->context) return CUDA_ERROR_INVALID_HANDLE;
  uint64_t start_ns, end_ns;
  TRY(read_time(start, &start_ns));
  TRY(read_time(end, &end_ns));
  *milliseconds = (float)((double)(int64_t)(end_ns - start_ns) / 1e6);
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime(milliseconds, start, end);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER();
  if (flags > WAIT_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
  TRY(check_handle(event, __func__));
  TRY(stream_resolve_for_use(&stream));
  if (event->capture_id) {
    Capture *capture = capture_find(event->capture_id);
    return capture ? capture_join(stream, capture, &event->ancestry) : CUDA_ERROR_INVALID_VALUE;
  }
  if (!event->position.count) return CUDA_SUCCESS;
  Op wait = {.kind = OP_WAIT, .target = event->position.row, .value = event->position.count};
  if (!stream->capture) return stream_submit(stream, &wait, 1, NULL);
  if (flags == WAIT_EXTERNAL)
    return capture_add_node(stream, (Node){.type = NODE_WAIT_EVENT, .op = wait});
  return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
}
