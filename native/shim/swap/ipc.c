/* The driver gives no IPC handle for a region, but it does export each block as a descriptor. So
 * our handle names a socket, at which a thread of the owner hands those to whoever knows it. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "drain.h"
#include "regions.h"
#include "swap.h"

#define MAGIC "gw-ipc-1"

struct handle {
  char magic[8];
  uint64_t socket;
  uint8_t secret[16];
  CUdeviceptr address;
  size_t size;
};
_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "it is passed as one");

/* Under the blocks' lock */
static int listener = -1;
static uint64_t socket_number;

static bool randomize(void *out, size_t size) {
  return syscall(SYS_getrandom, out, size, 0) == (long)size;
}

/* An abstract name, which leaves nothing behind when the process is killed. */
static int open_socket(uint64_t number, bool listens) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "gpuwarden-ipc-%016llx",
           (unsigned long long)number);
  const struct sockaddr *name = (const struct sockaddr *)&address;
  int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  bool failed = listens ? bind(fd, name, sizeof address) || listen(fd, SOMAXCONN)
                        : TEMP_FAILURE_RETRY(connect(fd, name, sizeof address));
  if (failed && fd >= 0) close(fd);
  return failed ? -1 : fd;
}

/* One block: its size, and its descriptor. */
struct parcel {
  size_t size;
  struct iovec data;
  struct msghdr message;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct cmsghdr *wrap(struct parcel *parcel) {
  *parcel = (struct parcel){.data = {&parcel->size, sizeof parcel->size},
                            .message = {.msg_iov = &parcel->data,
                                        .msg_iovlen = 1,
                                        .msg_control = parcel->control,
                                        .msg_controllen = sizeof parcel->control}};
  return (struct cmsghdr *)parcel->control;
}

/* The lock is not held while sending, since the caller may be slow. */
static bool export_block(const struct handle *handle, size_t offset, size_t *size, int *fd) {
  blocks_lock();
  const struct region *region = regions_at(handle->address);
  bool is_known = region && region->is_exported && !swap_is_exiting &&
                  !memcmp(region->secret, handle->secret, sizeof region->secret);
  const struct mapping *mapping =
      is_known && offset < region->size ? blocks_mapping_at(region->address + offset) : NULL;
  bool exported =
      mapping && !driver.cuMemExportToShareableHandle(fd, mapping->block->handle,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  if (exported) *size = mapping->size;
  blocks_unlock();
  return exported;
}

static void answer(int caller) {
  const struct timeval patience = {.tv_sec = 1};
  struct handle handle;
  setsockopt(caller, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(caller, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  bool goes_on = TEMP_FAILURE_RETRY(recv(caller, &handle, sizeof handle, 0)) == sizeof handle;
  for (size_t offset = 0; goes_on;) {
    struct parcel parcel;
    struct cmsghdr *rights = wrap(&parcel);
    int fd;
    if (!export_block(&handle, offset, &parcel.size, &fd)) return;
    *rights = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    goes_on = TEMP_FAILURE_RETRY(sendmsg(caller, &parcel.message, MSG_NOSIGNAL)) > 0;
    offset += parcel.size;
    close(fd);
  }
}

static void *serve(void *unused) {
  for (int fd = listener;;) {
    int caller = accept4(fd, NULL, NULL, SOCK_CLOEXEC);
    if (caller >= 0) {
      answer(caller);
      close(caller);
    } else if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL) {
      return unused; /* The program has closed every descriptor. */
    } else {
      sleep_ns(10 * MILLISECOND);
    }
  }
}

static bool is_serving(void) {
  if (listener >= 0 || !randomize(&socket_number, sizeof socket_number)) return listener >= 0;
  if ((listener = open_socket(socket_number, true)) >= 0 && !link_start_thread(serve)) {
    swap_ipc_forget();
  }
  return listener >= 0;
}

static CUresult export_region(CUipcMemHandle *out, CUdeviceptr address) {
  CUresult result = CUDA_ERROR_INVALID_VALUE;
  blocks_lock();
  struct region *region = regions_at(address);
  if (out && region && !region->pool && !region->opened) {
    region->is_exported = region->is_exported || randomize(region->secret, sizeof region->secret);
    result = region->is_exported && is_serving() ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
  }
  if (!result) {
    struct handle handle = {
        .socket = socket_number, .address = region->address, .size = region->asked};
    memcpy(handle.magic, MAGIC, sizeof handle.magic);
    memcpy(handle.secret, region->secret, sizeof handle.secret);
    memcpy(memset(out, 0, sizeof *out), &handle, sizeof handle);
    regions_share(region);
  }
  blocks_unlock();
  return result;
}

CUresult swap_ipc_export(CUipcMemHandle *out, CUdeviceptr address) {
  if (!door_in_use) return driver.cuIpcGetMemHandle(out, address);
  blocks_lock();
  bool is_region = regions_at(address);
  blocks_unlock();
  return is_region ? TOUCHING(export_region(out, address)) : driver.cuIpcGetMemHandle(out, address);
}

bool swap_ipc_is_ours(const CUipcMemHandle *handle) {
  return !memcmp(handle, MAGIC, sizeof MAGIC - 1);
}

static CUresult import_block(struct region *region, int owner, size_t *offset) {
  struct parcel parcel;
  struct cmsghdr *rights = wrap(&parcel);
  int fd;
  if (TEMP_FAILURE_RETRY(recvmsg(owner, &parcel.message, MSG_CMSG_CLOEXEC)) <= 0 ||
      rights->cmsg_len != CMSG_LEN(sizeof fd)) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  CUmemGenericAllocationHandle handle;
  CUresult result =
      parcel.size > region->size - *offset
          ? CUDA_ERROR_INVALID_HANDLE
          : driver.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  close(fd);
  if (result) return result;
  blocks_lock();
  result = regions_fill(region, *offset, parcel.size, handle, &(CUmemAllocationProp){0});
  if (!result) regions_share(region);
  blocks_unlock();
  *offset += parcel.size;
  return result;
}

static CUresult import(struct region *region, const struct handle *handle) {
  int owner = open_socket(handle->socket, false);
  if (owner < 0) return CUDA_ERROR_INVALID_HANDLE;
  bool asked = TEMP_FAILURE_RETRY(send(owner, handle, sizeof *handle, MSG_NOSIGNAL)) > 0;
  CUresult result = asked ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  for (size_t offset = 0; offset < region->size && !result;) {
    result = import_block(region, owner, &offset);
  }
  close(owner);
  return result;
}

/* A context that opens a handle again is given the same address. */
static bool open_again(const struct handle *handle, CUcontext context, CUdeviceptr *out) {
  struct region *found = NULL;
  blocks_lock();
  FOR_EACH_BLOCK(block) {
    struct region *region = block->region;
    if (region && region->opened && !region->is_freed && region->context == context &&
        !memcmp(region->secret, handle->secret, sizeof region->secret)) {
      found = region;
    }
  }
  if (found) {
    found->opened++;
    *out = found->address;
  }
  blocks_unlock();
  return found;
}

CUresult swap_ipc_open(CUdeviceptr *out, const CUipcMemHandle *given) {
  struct handle handle;
  struct region *region;
  struct card *card = charges_current_card();
  CUcontext context;
  memcpy(&handle, given, sizeof handle);
  if (!card || driver.cuCtxGetCurrent(&context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (!out || !handle.size || !swap_start()) return CUDA_ERROR_INVALID_VALUE;
  if (open_again(&handle, context, out)) return CUDA_SUCCESS;
  CUresult result = regions_reserve(card, handle.size, &region);
  if (result) return result;
  region->opened = 1;
  result = TOUCHING(import(region, &handle));
  blocks_lock();
  if (result) {
    regions_destroy(region);
  } else {
    region->context = context;
    memcpy(region->secret, handle.secret, sizeof region->secret);
    *out = region->address;
  }
  blocks_unlock();
  return result;
}

CUresult swap_ipc_close(CUdeviceptr address) {
  if (!door_in_use) return driver.cuIpcCloseMemHandle(address);
  blocks_lock();
  struct region *region = regions_at(address);
  bool is_ours = region && region->opened && region->address == address;
  if (is_ours && !--region->opened) {
    regions_discard(region);
    regions_collect(drain_for_ever);
  }
  blocks_unlock();
  return is_ours ? CUDA_SUCCESS : driver.cuIpcCloseMemHandle(address);
}

void swap_ipc_forget(void) {
  if (listener >= 0) close(listener);
  listener = -1;
}
