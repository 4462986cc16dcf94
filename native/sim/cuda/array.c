/* Arrays and mipmapped arrays. */
#include <stdlib.h>

#include "driver.h"

enum { LAYERED = 0x01, CUBEMAP = 0x04, SPARSE = 0x40, DEFERRED_MAPPING = 0x80 };
enum { ROW_ALIGNMENT = 64, HEIGHT_ALIGNMENT = 8, DEPTH_ALIGNMENT = 16, MAX_EXTENT = 1 << 17 };

struct Array {
  uint64_t context_id;
  CUdeviceptr address; /* 0 if it has no memory of its own. */
  bool is_mipmapped;
};

static Ranges handles;

/* By CUarray_format. Returns 0 for the packed, compressed and video formats. */
static uint64_t channel_bytes(int format) {
  static const uint8_t sizes[] = {
      [0x01] = 1, [0x02] = 2, [0x03] = 4, /* Unsigned. */
      [0x08] = 1, [0x09] = 2, [0x0a] = 4, /* Signed. */
      [0x10] = 2, [0x20] = 4,             /* Half and float. */
  };
  return (unsigned)format < COUNT(sizes) ? sizes[format] : 0;
}

static uint64_t padded_depth(uint64_t depth) {
  uint64_t unit = 1;
  while (unit < depth && unit < DEPTH_ALIGNMENT) unit *= 2;
  return round_up(depth, unit);
}

static uint64_t array_bytes(const Array3dShape *shape, unsigned levels) {
  uint64_t element = channel_bytes(shape->format) * shape->channels, bytes = 0;
  bool has_layers = shape->flags & (LAYERED | CUBEMAP);
  uint64_t largest = MAX(MAX(shape->width, shape->height), has_layers ? 0 : shape->depth);
  for (unsigned level = 0; level < MAX(levels, 1) && largest >> level; level++) {
    bytes += round_up(MAX(shape->width >> level, 1) * element, ROW_ALIGNMENT) *
             round_up(MAX(shape->height >> level, 1), HEIGHT_ALIGNMENT) *
             (has_layers ? shape->depth : padded_depth(MAX(shape->depth >> level, 1)));
  }
  return bytes;
}

static bool is_valid(const Array3dShape *shape) {
  return shape && shape->width && channel_bytes(shape->format) &&
         (shape->channels == 1 || shape->channels == 2 || shape->channels == 4) &&
         MAX(MAX(shape->width, shape->height), shape->depth) <= MAX_EXTENT;
}

static CUresult free_memory(Array array) {
  if (!array.address) return CUDA_SUCCESS;
  Request request = {.kind = REQUEST_FREE, .context = array.context_id, .address = array.address};
  return link_call(request, NULL);
}

static CUresult create(Array **created, const Array3dShape *shape, bool is_mipmapped,
                       unsigned levels) {
  ENTER();
  if (!created || !is_valid(shape)) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  TRY(capture_check_unsafe_call());
  Array array = {.context_id = context->id, .is_mipmapped = is_mipmapped};
  if (!(shape->flags & (SPARSE | DEFERRED_MAPPING))) {
    TRY(memory_allocate(context, MEMORY_OPAQUE, array_bytes(shape, levels), &array.address));
  }
  Array *handle = malloc(sizeof *handle);
  if (!handle || !ranges_add(&handles, (Range){.start = (uintptr_t)handle, .size = 1})) {
    free(handle);
    free_memory(array);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *handle = array;
  *created = handle;
  return CUDA_SUCCESS;
}

static CUresult destroy(Array *handle, bool is_mipmapped) {
  ENTER();
  Range *range = ranges_starting_at(&handles, (uintptr_t)handle);
  if (!range || handle->is_mipmapped != is_mipmapped) return CUDA_ERROR_INVALID_HANDLE;
  TRY(capture_check_unsafe_call());
  CUresult result = free_memory(*handle);
  ranges_remove(&handles, range);
  free(handle);
  return result;
}

CUresult cuArray3DCreate_v2(Array **array, const Array3dShape *shape) {
  return create(array, shape, false, 1);
}

CUresult cuArrayCreate_v2(Array **array, const ArrayShape *shape) {
  if (!shape) return CUDA_ERROR_INVALID_VALUE;
  Array3dShape flat = {shape->width, shape->height, 0, shape->format, shape->channels, 0};
  return create(array, &flat, false, 1);
}

CUresult cuMipmappedArrayCreate(Array **array, const Array3dShape *shape, unsigned levels) {
  return create(array, shape, true, levels);
}

CUresult cuArrayDestroy(Array *array) { return destroy(array, false); }

CUresult cuMipmappedArrayDestroy(Array *array) { return destroy(array, true); }
