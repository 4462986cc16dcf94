/* Arrays. The driver does not say how large one is, so the size is worked out as measured on
 * Hopper, and NVML corrects it. */
#include "accounts/slice.h"
#include "memory.h"

enum { ROW_ALIGNMENT = 64, HEIGHT_ALIGNMENT = 8, DEPTH_ALIGNMENT = 16, MOST_LEVELS = 64 };

static uint64_t channel_bytes(int format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
      return 2;
    default:
      return 1;
  }
}

static uint64_t row_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, size_t width) {
  /* Compressed and video formats pack their channels into about a byte a texel, or more. */
  bool packed =
      shape->Format >= CU_AD_FORMAT_BC1_UNORM && shape->Format < CU_AD_FORMAT_UNORM_INT8X1;
  uint64_t texel = packed ? 1 : channel_bytes(shape->Format) * shape->NumChannels;
  return (uint64_t)round_up(product(width, texel), ROW_ALIGNMENT);
}

static size_t at_level(size_t extent, unsigned level) {
  return extent >> level ? extent >> level : 1;
}

static int64_t level_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned level) {
  int64_t rows = bounded(at_level(shape->Height, level)),
          layers = bounded(at_level(shape->Depth, 0));
  if (shape->Height) rows = round_up(rows, HEIGHT_ALIGNMENT);
  if (!(shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP))) {
    int64_t depth = bounded(at_level(shape->Depth, level)), tile = 1;
    while (tile < depth && tile < DEPTH_ALIGNMENT) tile *= 2;
    layers = round_up(depth, tile);
  }
  int64_t plane = product(row_bytes(shape, at_level(shape->Width, level)), (uint64_t)rows);
  return product((uint64_t)plane, (uint64_t)layers);
}

static struct pending_allocation pending_for(const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                             unsigned levels) {
  if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) {
    return (struct pending_allocation){0};
  }
  int64_t bytes = level_bytes(shape, 0);
  for (unsigned level = 1; level < levels && level < MOST_LEVELS; level++) {
    if (!((shape->Width | shape->Height | shape->Depth) >> level)) break;
    bytes += level_bytes(shape, level);
  }
  return (struct pending_allocation){charges_current_card(), bounded((uint64_t)bytes), false};
}

static CUresult settle(CUresult result, const struct pending_allocation *pending,
                       const void *array) {
  if (!pending->card) return result;
  CUcontext context = NULL;
  driver.cuCtxGetCurrent(&context);
  charges_lock();
  if (result == CUDA_SUCCESS) {
    allocations_add(ALLOCATION_ARRAY, (uintptr_t)array, pending->bytes, context, pending->card);
    charges_doubt(pending->card, 0);
  }
  charges_release(pending);
  charges_unlock(pending->card);
  return slice_answered(pending->card, result);
}

CUresult arrays_create_2d(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape) {
  if (!shape) return driver.cuArrayCreate_v2(out, shape);
  CUDA_ARRAY3D_DESCRIPTOR flat = {shape->Width,  shape->Height,      0,
                                  shape->Format, shape->NumChannels, 0};
  struct pending_allocation pending = pending_for(&flat, 1);
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = driver.cuArrayCreate_v2(out, shape);
  return settle(result, &pending, result ? NULL : *out);
}

CUresult arrays_create_3d(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
  struct pending_allocation pending = pending_for(shape, 1);
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = driver.cuArray3DCreate_v2(out, shape);
  return settle(result, &pending, result ? NULL : *out);
}

CUresult arrays_create_mipmapped(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                 unsigned levels) {
  struct pending_allocation pending = pending_for(shape, levels);
  if (!room_reserve(&pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = driver.cuMipmappedArrayCreate(out, shape, levels);
  return settle(result, &pending, result ? NULL : *out);
}

CUresult arrays_destroy(void *array, bool mipmapped) {
  struct entry allocation;
  struct pending_allocation pending = {0};
  charges_lock();
  bool known = allocations_take((uintptr_t)array, true, &allocation, &pending);
  charges_unlock(pending.card);
  CUresult result =
      mipmapped ? driver.cuMipmappedArrayDestroy(array) : driver.cuArrayDestroy(array);
  if (!known) return result;
  charges_lock();
  if (result != CUDA_SUCCESS) allocations_put_back(&allocation);
  charges_doubt(pending.card, 0);
  charges_release(&pending);
  charges_unlock(pending.card);
  return result;
}
