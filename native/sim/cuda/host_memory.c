/* Registering host memory. The server reaches it through a descriptor that this process sends, so
 * it needs no right to look into the process. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "driver.h"

enum { REGISTER_READ_ONLY = 8, REGISTER_FLAGS = 15 };

typedef struct {
  uint64_t start, end, offset, inode;
  unsigned major, minor;
  char access[5];
} Mapping;

static Ranges registrations; /* Each item is a context. */

static bool find_mapping(uint64_t address, Mapping *found) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return false;
  bool holds = false;
  while (!holds && fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 "%*[^\n]",
                          &found->start, &found->end, found->access, &found->offset, &found->major,
                          &found->minor, &found->inode) == 7) {
    holds = found->start <= address && address < found->end;
  }
  fclose(maps);
  return holds;
}

/* The process's own descriptor of a shared mapping's file, or -1. It is not duplicated, because
 * closing the copy would release the process's record locks on the file. */
static int find_file(const Mapping *mapping, bool writable) {
  DIR *descriptors = mapping->access[3] == 's' ? opendir("/proc/self/fd") : NULL;
  if (!descriptors) return -1;
  int found = -1;
  for (const struct dirent *entry; found < 0 && (entry = readdir(descriptors));) {
    int descriptor = atoi(entry->d_name);
    struct stat file;
    if (fstat(descriptor, &file) == 0 && file.st_ino == mapping->inode &&
        file.st_dev == makedev(mapping->major, mapping->minor) &&
        (!writable || (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDWR)) {
      found = descriptor;
    }
  }
  closedir(descriptors);
  return found;
}

static CUresult share(CUcontext context, uint64_t address, size_t size, bool writable) {
  Mapping mapping;
  if (!find_mapping(address, &mapping) || (writable && mapping.access[1] != 'w')) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Request request = {.kind = writable ? REQUEST_REGISTER : REQUEST_REGISTER_READ_ONLY,
                     .context = context->id,
                     .address = address,
                     .size = size,
                     .value = mapping.offset + (address - mapping.start)};
  int file = size <= mapping.end - address ? find_file(&mapping, writable) : -1;
  if (file >= 0) return link_hand_over(request, file, NULL);
  request.value = NO_FILE_OFFSET;
  file = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
  if (file < 0) return CUDA_ERROR_NOT_SUPPORTED;
  CUresult result = link_hand_over(request, file, NULL);
  close(file);
  return result;
}

CUcontext host_memory_owner(uint64_t address, size_t size) {
  const Range *range = ranges_holding(&registrations, address, size);
  return range ? range->item : NULL;
}

bool host_memory_locate(uint64_t address, size_t size, Place *place) {
  const Range *range = ranges_holding(&registrations, address, size);
  if (!range) return false;
  *place = (Place){
      .kind = PLACE_REGISTERED, .device = NO_DEVICE, .context = range->item, .range = *range};
  return true;
}

void host_memory_forget(CUcontext context) {
  for (size_t i = registrations.count; i--;) {
    if (registrations.all[i].item == context) ranges_remove(&registrations, &registrations.all[i]);
  }
}

CUresult cuMemHostRegister_v2(void *host, size_t size, unsigned flags) {
  ENTER();
  uint64_t address = (uintptr_t)host;
  if (!size || address + size < address || flags > REGISTER_FLAGS) return CUDA_ERROR_INVALID_VALUE;
  CUcontext context;
  TRY(context_current(&context));
  TRY(capture_check_unsafe_call());
  if (ranges_overlapping(&registrations, address, size)) {
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  if (!ranges_add(&registrations, (Range){address, size, context})) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = share(context, address, size, !(flags & REGISTER_READ_ONLY));
  if (result != CUDA_SUCCESS) {
    ranges_remove(&registrations, ranges_starting_at(&registrations, address));
  }
  return result;
}

CUcontext host_memory_registered_at(uint64_t address) {
  const Range *range = ranges_starting_at(&registrations, address);
  return range ? range->item : NULL;
}

CUresult host_memory_remove(uint64_t address) {
  Range *range = ranges_starting_at(&registrations, address);
  if (range) ranges_remove(&registrations, range);
  return link_call((Request){.kind = REQUEST_UNREGISTER, .address = address}, NULL);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *device, void *host, unsigned flags) {
  ENTER();
  CUcontext context;
  TRY(context_current(&context));
  if (!device || flags || !host_memory_owner((uintptr_t)host, 1)) return CUDA_ERROR_INVALID_VALUE;
  *device = (uintptr_t)host;
  return CUDA_SUCCESS;
}
