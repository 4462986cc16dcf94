/* Virtual memory that is shared by descriptor. That is the read end of a pipe, and the server keeps
 * the write end, which tells it when the last copy is closed. */
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server.h"

typedef struct Export {
  struct Export *next;
  int descriptor;
  struct stat pipe;
  Store *store;
} Export;

static Export *exports;

CUresult export_add(Store *store, int descriptor) {
  struct stat pipe;
  if (!store || fstat(descriptor, &pipe) != 0) return CUDA_ERROR_INVALID_VALUE;
  if ((descriptor = dup(descriptor)) < 0) return CUDA_ERROR_OUT_OF_MEMORY;
  Export *export = allocate_or_exit(sizeof *export);
  *export = (Export){exports, descriptor, pipe, store_retain(store)};
  exports = export;
  store->is_shared = true;
  return CUDA_SUCCESS;
}

Store *export_find(int descriptor) {
  struct stat pipe;
  if (fstat(descriptor, &pipe) != 0) return NULL;
  for (const Export *export = exports; export; export = export->next) {
    if (export->pipe.st_ino == pipe.st_ino && export->pipe.st_dev == pipe.st_dev) {
      return export->store;
    }
  }
  return NULL;
}

void exports_drop_closed(void) {
  for (Export **link = &exports; *link;) {
    Export *export = *link;
    if (poll(&(struct pollfd){.fd = export->descriptor}, 1, 0) <= 0) {
      link = &export->next;
      continue;
    }
    *link = export->next;
    close(export->descriptor);
    store_release(export->store);
    free(export);
  }
}
