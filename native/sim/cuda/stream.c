/* Streams: their handles, the order that the legacy stream imposes, and waiting for them. */
#include "driver.h"

/* As on an H100. Each call is one entry, however many ops it has. */
enum { QUEUE_DEPTH = 1020 };

static struct CUstream_st streams[MAX_STREAMS];
static uint64_t entry_ends[MAX_STREAMS][QUEUE_DEPTH]; /* Of each row's latest entries. */
static CUstream streams_end = streams;                /* Past the last row ever used. */

static Position end_of(CUstream stream) { return (Position){stream->row, stream->submitted}; }

static CUresult append(CUstream stream, Op op, uint64_t now_ns) {
  op.stream = stream->row;
  op.submitted_ns = now_ns;
  TRY(link_write(op));
  stream->submitted++;
  if (op.watched) stream->last_watched = stream->submitted;
  return CUDA_SUCCESS;
}

static CUresult await_stream(CUstream stream, CUstream other, uint64_t *awaited, uint64_t now_ns) {
  if (*awaited == other->submitted || link_has_reached(end_of(other))) return CUDA_SUCCESS;
  *awaited = other->submitted;
  return append(stream, (Op){.kind = OP_WAIT, .target = other->row, .value = *awaited}, now_ns);
}

/* The legacy stream and the blocking streams of its context wait for each other. */
static CUresult order_against_legacy(CUstream stream, uint64_t now_ns) {
  CUstream legacy = stream->context->legacy_stream;
  if (!stream->is_blocking) return CUDA_SUCCESS;
  if (stream != legacy) return await_stream(stream, legacy, &stream->legacy_awaited, now_ns);
  for (CUstream other = streams; other < streams_end; other++) {
    if (other != legacy && other->context == legacy->context && other->is_blocking) {
      TRY(await_stream(legacy, other, &other->awaited_by_legacy, now_ns));
    }
  }
  return CUDA_SUCCESS;
}

static CUresult enqueue(CUstream stream, const Op *ops, size_t count, bool ordered) {
  uint64_t now_ns = monotonic_ns();
  Position earlier_watched = {stream->row, stream->last_watched};
  if (ordered) TRY(order_against_legacy(stream, now_ns));
  for (size_t i = 0; i < count; i++) TRY(append(stream, ops[i], now_ns));
  link_publish(false);
  /* While an earlier watched op is pending the server is due to wake anyway, and finds these. */
  if (stream->last_watched != earlier_watched.count && link_has_reached(earlier_watched)) {
    link_publish(true);
  }
  return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, const Op *ops, size_t count, Position *end) {
  TRY(link_check_health(stream->context->id));
  TRY(enqueue(stream, ops, count, true));
  if (end) *end = end_of(stream);
  uint64_t *entry_end = &entry_ends[stream->row][stream->entry_count++ % QUEUE_DEPTH];
  Position displaced = {stream->row, *entry_end};
  *entry_end = stream->submitted;
  return link_spin(displaced);
}

/* Makes the end of the stream a position that can be waited for. */
static CUresult watch_end(CUstream stream) {
  if (stream == stream->context->legacy_stream) TRY(enqueue(stream, NULL, 0, true));
  if (stream->last_watched == stream->submitted || link_has_reached(end_of(stream))) {
    return CUDA_SUCCESS;
  }
  return enqueue(stream, &(Op){.kind = OP_FENCE, .watched = true}, 1, false);
}

CUresult stream_synchronize(CUstream stream) {
  uint64_t context_id = stream->context->id;
  TRY(watch_end(stream));
  TRY(link_wait(end_of(stream)));
  return link_check_health(context_id);
}

CUresult streams_synchronize(CUcontext context) {
  /* All ends first, so that work which other threads queue meanwhile is not waited for. */
  Position ends[MAX_STREAMS];
  size_t count = 0;
  for (CUstream stream = streams; stream < streams_end; stream++) {
    if (stream->context != context) continue;
    TRY(watch_end(stream));
    ends[count++] = end_of(stream);
  }
  for (size_t i = 0; i < count; i++) TRY(link_wait(ends[i]));
  return CUDA_SUCCESS;
}

CUresult stream_mark(CUstream stream, Position *position) {
  TRY(enqueue(stream, NULL, 0, true));
  *position = end_of(stream);
  return CUDA_SUCCESS;
}

static bool is_reusable(CUstream stream) {
  return !stream->context || (stream->destroyed && link_has_reached(end_of(stream)));
}

CUresult stream_open(CUcontext context, bool is_blocking, CUstream *opened) {
  CUstream stream = streams;
  while (stream < streams_end && !is_reusable(stream)) stream++;
  if (stream == streams + MAX_STREAMS) return CUDA_ERROR_OUT_OF_MEMORY;
  uint16_t row = stream - streams;
  TRY(link_call((Request){.kind = REQUEST_OPEN_STREAM, .context = context->id, .value = row},
                NULL));
  *stream = (struct CUstream_st){
      .context = context, .is_blocking = is_blocking, .row = row, .submitted = stream->submitted};
  if (stream == streams_end) streams_end++;
  *opened = stream;
  return CUDA_SUCCESS;
}

static void close_stream(CUstream stream) {
  if (stream->capture) capture_abandon(stream->capture);
  stream->destroyed = true;
}

CUresult streams_follow(CUcontext context, CUcontext green, Op op, Position *end) {
  TRY(link_check_health(context->id));
  CUstream follower;
  TRY(stream_open(context, false, &follower));
  close_stream(follower);
  for (CUstream stream = streams; stream < streams_end; stream++) {
    if (stream == follower || stream->context != context) continue;
    /* A green context's default stream is the primary's here. */
    if (green && stream->green != green && stream != context->legacy_stream) continue;
    TRY(await_stream(follower, stream, &(uint64_t){0}, monotonic_ns()));
  }
  TRY(enqueue(follower, &op, 1, false));
  *end = end_of(follower);
  return CUDA_SUCCESS;
}

void streams_forget(CUcontext context) {
  for (CUstream stream = streams; stream < streams_end; stream++) {
    if (stream->context != context) continue;
    close_stream(stream);
    stream->context = NULL;
  }
}

void streams_detach(CUcontext green) {
  for (CUstream stream = streams; stream < streams_end; stream++) {
    if (stream->green != green) continue;
    if (stream->capture) capture_abandon(stream->capture);
    stream->is_detached = true;
  }
}

static bool is_own_default(CUstream stream) {
  return stream->is_per_thread && !stream->destroyed &&
         pthread_equal(stream->thread, pthread_self());
}

static void close_thread_defaults(void *unused) {
  (void)unused;
  __attribute__((cleanup(driver_unlock))) CUresult entered = driver_lock();
  for (CUstream stream = streams; entered == CUDA_SUCCESS && stream < streams_end; stream++) {
    if (is_own_default(stream)) close_stream(stream);
  }
}

static CUresult per_thread_default(CUcontext context, CUstream *found) {
  static pthread_key_t thread_exit;
  static bool has_key;
  for (*found = streams; *found < streams_end; ++*found) {
    if ((*found)->context == context && is_own_default(*found)) return CUDA_SUCCESS;
  }
  TRY(stream_open(context, true, found));
  (*found)->is_per_thread = true;
  (*found)->thread = pthread_self();
  if (!has_key) has_key = pthread_key_create(&thread_exit, close_thread_defaults) == 0;
  if (has_key) pthread_setspecific(thread_exit, streams);
  return CUDA_SUCCESS;
}

static bool is_default_handle(CUstream stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUresult stream_resolve(CUstream *stream) {
  if (!is_default_handle(*stream)) {
    bool is_handle = (uintptr_t)*stream - (uintptr_t)streams < sizeof streams;
    bool is_live = is_handle && (*stream)->context && !(*stream)->destroyed;
    if (!is_live) return CUDA_ERROR_INVALID_HANDLE;
    return (*stream)->is_detached ? CUDA_ERROR_STREAM_DETACHED : CUDA_SUCCESS;
  }
  CUcontext context;
  TRY(context_current(&context));
  if (*stream == CU_STREAM_PER_THREAD) {
    return context_current_green() ? CUDA_ERROR_INVALID_HANDLE
                                   : per_thread_default(context, stream);
  }
  *stream = context->legacy_stream;
  return CUDA_SUCCESS;
}

CUresult stream_contexts(CUstream stream, CUcontext *context, CUcontext *green) {
  bool is_default = is_default_handle(stream);
  TRY(stream_resolve(&stream));
  *context = stream->context;
  *green = is_default ? context_current_green() : stream->green;
  return CUDA_SUCCESS;
}

CUresult stream_resolve_for_use(CUstream *stream) {
  TRY(stream_resolve(stream));
  CUcontext context = (*stream)->context;
  return *stream == context->legacy_stream ? capture_check_legacy_use(context) : CUDA_SUCCESS;
}

CUresult stream_resolve_uncaptured(CUstream *stream) {
  TRY(stream_resolve_for_use(stream));
  Capture *capture = (*stream)->capture;
  return capture ? capture_break(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

static CUresult resolve_for_wait(CUstream *stream) {
  TRY(stream_resolve_uncaptured(stream));
  return capture_check_unsafe_call();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER();
  if (!stream || flags > STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  TRY(stream_open(context, flags != STREAM_NON_BLOCKING, stream));
  (*stream)->green = context_current_green();
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER();
  if (is_default_handle(stream)) return CUDA_ERROR_INVALID_HANDLE;
  CUresult found = stream_resolve(&stream);
  if (found != CUDA_ERROR_STREAM_DETACHED) TRY(found);
  close_stream(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER();
  link_await_spinners();
  TRY(resolve_for_wait(&stream));
  uint64_t submitted = stream->submitted;
  TRY(watch_end(stream));
  /* The server has had no reason to look at this work yet, and it may have ended long ago. */
  if (stream->submitted != submitted) TRY(link_catch_up());
  TRY(link_query(end_of(stream)));
  return link_check_health(stream->context->id);
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER();
  TRY(resolve_for_wait(&stream));
  TRY(stream_synchronize(stream));
  return frees_observe();
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  ENTER();
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  CUcontext green;
  TRY(stream_contexts(stream, context, &green));
  if (green) *context = green;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  static unsigned long long last_id;
  ENTER();
  if (!id) return CUDA_ERROR_INVALID_VALUE;
  TRY(stream_resolve(&stream));
  if (!stream->unique_id) stream->unique_id = ++last_id;
  *id = stream->unique_id;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
  ENTER();
  TRY(stream_resolve(&stream));
  return capture_begin(stream, mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  ENTER();
  if (graph) *graph = NULL;
  TRY(stream_resolve(&stream));
  return capture_end(stream, graph);
}

CUresult cuStreamIsCapturing(CUstream stream, int *status) {
  ENTER();
  if (!status) return CUDA_ERROR_INVALID_VALUE;
  TRY(stream_resolve(&stream));
  return capture_status(stream, status);
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
  ENTER();
  if (!flags) return CUDA_ERROR_INVALID_VALUE;
  TRY(stream_resolve(&stream));
  *flags = stream->is_blocking ? 0 : STREAM_NON_BLOCKING;
  return CUDA_SUCCESS;
}
