/* What a program is told of a pointer is what it would be told without swap, and does not change
 * when the memory moves. */
#include "regions.h"
#include "swap.h"

/* Only a question about swappable memory is worth a wake-up. */
static bool is_ours(CUdeviceptr address) {
  if (!door_in_use) return false;
  blocks_lock();
  bool is_mapped = blocks_mapping_at(address);
  blocks_unlock();
  return is_mapped;
}

/* The header does not say how wide a flag is, but the driver has just written it. */
static void set_low_byte(void *out, uint8_t value) { *(uint8_t *)out = value; }

static void correct_for_region(const struct region *region, int attribute, void *out) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      *(CUcontext *)out = region->context;
      return;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return set_low_byte(out, !region->pool && !region->opened);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return set_low_byte(out, 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      *(CUdeviceptr *)out = region->address;
      return;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      *(size_t *)out = region->asked;
      return;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      *(size_t *)out = region->size;
      return;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      *(CUmemoryPool *)out = region->pool;
  }
}

static CUresult corrected(CUresult result, unsigned count, const int *attributes, void **out,
                          CUdeviceptr address) {
  blocks_lock();
  const struct mapping *mapping = result ? NULL : blocks_mapping_at(address);
  const struct region *region = mapping ? mapping->block->region : NULL;
  if (region) mapping = blocks_mapping_at(region->address);
  for (unsigned i = 0; mapping && i < count; i++) {
    if (!out[i]) continue;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID) *(uint64_t *)out[i] = mapping->id;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID) {
      *(uint64_t *)out[i] = mapping->block->id;
    }
    if (region) correct_for_region(region, attributes[i], out[i]);
  }
  blocks_unlock();
  return result;
}

CUresult swap_get_attribute(void *out, int attribute, CUdeviceptr address) {
  if (!is_ours(address)) return driver.cuPointerGetAttribute(out, attribute, address);
  return TOUCHING(corrected(driver.cuPointerGetAttribute(out, attribute, address), 1, &attribute,
                            &out, address));
}

CUresult swap_get_attributes(unsigned count, int *attributes, void **out, CUdeviceptr address) {
  if (!is_ours(address)) return driver.cuPointerGetAttributes(count, attributes, out, address);
  return TOUCHING(corrected(driver.cuPointerGetAttributes(count, attributes, out, address), count,
                            attributes, out, address));
}

static bool find_region(CUdeviceptr address, CUdeviceptr *base, size_t *size) {
  blocks_lock();
  const struct region *region = regions_at(address);
  if (region && base) *base = region->address;
  if (region && size) *size = region->asked;
  blocks_unlock();
  return region;
}

CUresult swap_get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  if (!is_ours(address)) return driver.cuMemGetAddressRange_v2(base, size, address);
  if (find_region(address, base, size)) return CUDA_SUCCESS;
  return TOUCHING(driver.cuMemGetAddressRange_v2(base, size, address));
}

CUdeviceptr swap_shared_range(CUdeviceptr address, size_t size) {
  blocks_lock();
  FOR_EACH_MAPPING(mapping, address, size) blocks_share(mapping->block);
  blocks_unlock();
  return address;
}

/* Programs set this before they hand memory to a network card. The driver takes it for virtual
 * memory only as a flag of the whole context. */
static CUresult make_copies_wait(CUdeviceptr base, size_t size) {
  unsigned flags;
  swap_shared_range(base, size);
  return DRIVER_TRY(cuCtxGetFlags, &flags) ?: DRIVER_TRY(cuCtxSetFlags, flags | CU_CTX_SYNC_MEMOPS);
}

CUresult swap_set_attribute(const void *value, int attribute, CUdeviceptr address) {
  CUdeviceptr base;
  size_t size;
  if (!is_ours(address)) return driver.cuPointerSetAttribute(value, attribute, address);
  if (value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS &&
      find_region(address, &base, &size)) {
    return *(const uint8_t *)value ? TOUCHING(make_copies_wait(base, size)) : CUDA_SUCCESS;
  }
  return TOUCHING(driver.cuPointerSetAttribute(value, attribute, address));
}
