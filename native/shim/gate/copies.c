#include "copies.h"

#include "driver.h"

struct place {
  int type; /* zero for pageable memory */
  int device;
};

static struct place place_of(CUdeviceptr address) {
  struct place place = {0};
  int asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void *answers[] = {&place.type, &place.device};
  /* If the driver cannot say, the copy is gated. */
  if (DRIVER_TRY(cuPointerGetAttributes, 2, asked, answers, address)) {
    return (struct place){CU_MEMORYTYPE_DEVICE, -1};
  }
  return place;
}

static struct place place_by_type(int type, CUdeviceptr address, const void *host) {
  if (type == CU_MEMORYTYPE_ARRAY) return (struct place){CU_MEMORYTYPE_DEVICE, -1};
  return place_of(type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : address);
}

struct launch copies_fill(CUstream stream, bool blocks, size_t bytes) {
  (void)blocks; /* Neither this nor a copy within the card ever waits for it. */
  return (struct launch){.stream = stream, .key = costs_key("fill", bytes)};
}

struct launch copies_within(CUstream stream, bool blocks, size_t bytes) {
  (void)blocks;
  return (struct launch){.stream = stream, .key = costs_key("copy", bytes)};
}

struct launch copies_transfer(CUstream stream, bool blocks) {
  return (struct launch){.stream = stream, .kind = blocks ? DELAYS_CALLER : DELAYS_STREAM};
}

static struct launch copy_between(CUstream stream, bool blocks, struct place target,
                                  struct place source, size_t bytes) {
  bool from_card = source.type == CU_MEMORYTYPE_DEVICE;
  if (!from_card || target.type != CU_MEMORYTYPE_DEVICE) {
    return copies_transfer(stream, blocks || (from_card && !target.type));
  }
  bool is_peer = target.device != source.device && target.device >= 0 && source.device >= 0;
  return is_peer ? copies_transfer(stream, false) : copies_within(stream, blocks, bytes);
}

struct launch copies_to_host(CUstream stream, bool blocks, const void *target) {
  return copies_transfer(stream, blocks || !place_of((uintptr_t)target).type);
}

struct launch copies_between(CUstream stream, bool blocks, CUdeviceptr target, CUdeviceptr source,
                             size_t bytes) {
  return copy_between(stream, blocks, place_of(target), place_of(source), bytes);
}

#define SHAPED(copy, bytes)                                                                        \
  copy_between(stream, blocks, place_by_type(copy->dstMemoryType, copy->dstDevice, copy->dstHost), \
               place_by_type(copy->srcMemoryType, copy->srcDevice, copy->srcHost), bytes)

struct launch copies_2d(CUstream stream, bool blocks, const CUDA_MEMCPY2D *copy) {
  return copy ? SHAPED(copy, copy->WidthInBytes * copy->Height) : describe_delay(stream);
}

struct launch copies_3d(CUstream stream, bool blocks, const CUDA_MEMCPY3D *copy) {
  return copy ? SHAPED(copy, copy->WidthInBytes * copy->Height * copy->Depth)
              : describe_delay(stream);
}

/* A batch is taken to be like its first copy. */
struct launch copies_batch(CUstream stream, bool blocks, const CUdeviceptr *targets,
                           const CUdeviceptr *sources, const size_t *sizes, size_t count) {
  if (!count || !targets || !sources || !sizes) return describe_delay(stream);
  struct launch launch = copies_between(stream, blocks, *targets, *sources, *sizes * count);
  return launch.kind == OCCUPIES_CARD ? launch : describe_delay(stream);
}
