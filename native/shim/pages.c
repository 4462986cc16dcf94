#include "pages.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

const struct pages *_Atomic link_pages;

static void *map_page(int fd, size_t size, int protection, struct stat *info) {
  if (fstat(fd, info) || (size_t)info->st_size < size) return NULL;
  void *page = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
  return page == MAP_FAILED ? NULL : page;
}

/* A program may close every descriptor and reuse our number for a file of its own. */
static bool counters_is_open(const struct pages *pages) {
  struct stat info;
  return !fstat(pages->counters_fd, &info) && info.st_ino == pages->counters_inode &&
         S_ISREG(info.st_mode) && !info.st_nlink;
}

static struct flock slot_lock(int slot) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

bool pages_adopt(int limits_fd, int counters_fd, uint32_t slot) {
  struct stat info;
  void *limits = map_page(limits_fd, sizeof(struct gw_limits), PROT_READ, &info);
  void *counters = map_page(counters_fd, sizeof(struct gw_counters), PROT_READ | PROT_WRITE, &info);
  struct pages *pages =
      limits && counters && slot < GW_PROCESS_SLOTS ? malloc(sizeof *pages) : NULL;
  if (!pages) {
    if (limits) munmap(limits, sizeof(struct gw_limits));
    if (counters) munmap(counters, sizeof(struct gw_counters));
    return false;
  }
  *pages = (struct pages){limits, counters, (int)slot, counters_fd, info.st_ino, link_pages};
  /* The old ones are left mapped: a launch may be reading them. */
  const struct pages *old = atomic_exchange(&link_pages, pages);
  /* Siblings that have yet to move must still find us alive in the old counters. Closing comes
   * before locking, because closing any descriptor of a file drops the locks on it. */
  static const struct pages *_Atomic previous;
  if (old && old->counters_inode != pages->counters_inode) {
    const struct pages *oldest = previous;
    previous = old;
    old = oldest;
  }
  if (old && old->counters_fd != counters_fd && counters_is_open(old)) close(old->counters_fd);
  struct flock lock = slot_lock(pages->slot);
  fcntl(counters_fd, F_SETLK, &lock);
  return true;
}

void pages_leave_slot(void) {
  struct pages *inherited = link_pages ? malloc(sizeof *inherited) : NULL;
  if (inherited) {
    *inherited = *link_pages;
    inherited->slot = -1;
  }
  link_pages = inherited;
}

int pages_find_gpu(const struct pages *pages, const CUuuid *uuid) {
  for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) {
    if (memcmp(pages->limits->gpus[gpu].uuid, uuid, sizeof *uuid) == 0) return gpu;
  }
  return -1;
}

bool pages_slot_is_vacant(const struct pages *pages, int slot) {
  struct flock lock = slot_lock(slot);
  return counters_is_open(pages) && !fcntl(pages->counters_fd, F_GETLK, &lock) &&
         lock.l_type == F_UNLCK;
}
