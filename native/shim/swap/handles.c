/* A program's own virtual memory. The driver's handle changes at each swap, so the program is given
 * the block's id in its place. */
#include "accounts/table.h"
#include "blocks.h"
#include "swap.h"

static struct table by_id;

static struct block *block_of(CUmemGenericAllocationHandle handle) {
  const struct entry *entry = table_find(&by_id, handle);
  return entry ? entry->owner : NULL;
}

static void destroy_if_unused(struct block *block) {
  if (block->references || block->mappings) return;
  table_take(&by_id, block->id, &(struct entry){0});
  blocks_destroy(block);
}

/* One with a usage backs sparse arrays or a decompressor, by calls that we do not follow. */
static bool is_ordinary(const CUmemAllocationProp *properties) {
  enum { USAGE = 2 };
  return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && !properties->allocFlags[USAGE] &&
         !properties->allocFlags[USAGE + 1];
}

CUresult swap_create(struct card *card, CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  CUresult result = driver.cuMemCreate(out, size, properties, flags);
  if (result || !card || flags || !is_ordinary(properties) || !swap_is_on(card)) return result;
  blocks_lock();
  struct block *block = blocks_add(card, *out, size, properties);
  bool is_known = block && table_put(&by_id, (struct entry){.key = block->id, .owner = block});
  if (is_known) {
    block->references = 1;
    *out = block->id;
  } else if (block) {
    blocks_destroy(block);
  }
  blocks_unlock();
  return is_known ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult swap_release(CUmemGenericAllocationHandle handle) {
  if (!blocks_is_id(handle)) return driver.cuMemRelease(handle);
  blocks_lock();
  struct block *block = block_of(handle);
  bool is_held = block && block->references;
  if (is_held) {
    block->references--;
    destroy_if_unused(block);
  }
  blocks_unlock();
  return is_held ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult map(CUdeviceptr address, size_t size, size_t offset,
                    CUmemGenericAllocationHandle handle) {
  blocks_lock();
  struct block *block = block_of(handle);
  CUresult result = block ? blocks_map(block, address, size, offset) : CUDA_ERROR_INVALID_VALUE;
  blocks_unlock();
  return result;
}

CUresult swap_map(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  if (!blocks_is_id(handle)) return TOUCHING(driver.cuMemMap(address, size, offset, handle, flags));
  return flags ? CUDA_ERROR_INVALID_VALUE : TOUCHING(map(address, size, offset, handle));
}

/* The driver refuses a range that is not whole mappings, and so the program's own. */
static bool is_programs_own(CUdeviceptr address, size_t size) {
  size_t covered = 0;
  FOR_EACH_MAPPING(mapping, address, size) {
    if (mapping->block->region || mapping->address != address + covered) return false;
    covered += mapping->size;
  }
  return size && covered == size;
}

static void forget_mappings(CUdeviceptr address, size_t size) {
  for (struct mapping *mapping; (mapping = blocks_first_mapping(address, size));) {
    struct block *block = mapping->block;
    blocks_forget_mapping(mapping);
    destroy_if_unused(block);
  }
}

/* So that a program need not bring its memory back only to give it up. */
static bool unmap_if_ours(CUdeviceptr address, size_t size, CUresult *result) {
  blocks_lock();
  bool is_ours = is_programs_own(address, size);
  *result = CUDA_SUCCESS;
  for (struct mapping *mapping;
       is_ours && !*result && (mapping = blocks_first_mapping(address, size));) {
    if (mapping->block->handle) *result = driver.cuMemUnmap(mapping->address, mapping->size);
    if (!*result) forget_mappings(mapping->address, mapping->size);
  }
  blocks_unlock();
  return is_ours;
}

static CUresult unmap_mixed(CUdeviceptr address, size_t size) {
  CUresult result = CUDA_SUCCESS;
  blocks_lock();
  FOR_EACH_MAPPING(mapping, address, size) {
    if (mapping->block->region) result = CUDA_ERROR_INVALID_VALUE;
  }
  if (!result && !(result = driver.cuMemUnmap(address, size))) forget_mappings(address, size);
  blocks_unlock();
  return result;
}

CUresult swap_unmap(CUdeviceptr address, size_t size) {
  CUresult result;
  if (!door_in_use) return driver.cuMemUnmap(address, size);
  return unmap_if_ours(address, size, &result) ? result : TOUCHING(unmap_mixed(address, size));
}

static void note_access(struct mapping *mapping, CUmemAccessDesc access) {
  CUdevice device = access.location.type == CU_MEM_LOCATION_TYPE_DEVICE ? access.location.id : -1;
  if (device < 0 || device >= GW_MAX_GPUS) return blocks_share(mapping->block);
  uint32_t bit = UINT32_C(1) << device;
  mapping->readers = access.flags ? mapping->readers | bit : mapping->readers & ~bit;
  mapping->writers = access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? mapping->writers | bit
                                                                        : mapping->writers & ~bit;
}

/* A block whose access we could not grant again stays on the card. */
static CUresult access_set(CUresult result, CUdeviceptr address, size_t size,
                           const CUmemAccessDesc *access, size_t count) {
  if (result || !door_in_use) return result;
  blocks_lock();
  FOR_EACH_MAPPING(mapping, address, size) {
    if (mapping->address < address || mapping->address + mapping->size > address + size) {
      blocks_share(mapping->block);
    }
    for (size_t i = 0; i < count; i++) note_access(mapping, access[i]);
  }
  blocks_unlock();
  return result;
}

CUresult swap_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                         size_t count) {
  return TOUCHING(access_set(driver.cuMemSetAccess(address, size, access, count), address, size,
                             access, count));
}

/* It fails on a region as on plain memory, which is how NCCL tells the two kinds apart. */
CUresult swap_retain(CUmemGenericAllocationHandle *out, void *address) {
  if (!door_in_use) return driver.cuMemRetainAllocationHandle(out, address);
  blocks_lock();
  const struct mapping *mapping = blocks_mapping_at((uintptr_t)address);
  bool is_programs = out && mapping && !mapping->block->region;
  if (is_programs) {
    mapping->block->references++;
    *out = mapping->block->id;
  }
  blocks_unlock();
  if (!mapping) return driver.cuMemRetainAllocationHandle(out, address);
  return is_programs ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUmemGenericAllocationHandle real(CUmemGenericAllocationHandle handle, bool shares) {
  if (!blocks_is_id(handle)) return handle;
  blocks_lock();
  struct block *block = block_of(handle);
  if (block && shares) blocks_share(block);
  handle = block ? block->handle : 0;
  blocks_unlock();
  return handle;
}

CUmemGenericAllocationHandle swap_real_handle(CUmemGenericAllocationHandle handle) {
  return real(handle, false);
}

CUmemGenericAllocationHandle swap_shared_handle(CUmemGenericAllocationHandle handle) {
  return real(handle, true);
}

void swap_forget_handles(void) { by_id = (struct table){0}; }
