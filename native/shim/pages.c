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
static bool ledger_is_open(const struct pages *pages) {
  struct stat info;
  return !fstat(pages->ledger_fd, &info) && info.st_ino == pages->ledger_inode &&
         S_ISREG(info.st_mode) && !info.st_nlink;
}

static struct flock seat_lock(int seat) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = seat, .l_len = 1};
}

bool pages_adopt(int limits_fd, int ledger_fd, int board_fd, uint32_t seat) {
  struct stat info;
  void *limits = map_page(limits_fd, sizeof(struct gw_limits), PROT_READ, &info);
  void *ledger = map_page(ledger_fd, sizeof(struct gw_ledger), PROT_READ | PROT_WRITE, &info);
  struct pages *pages = limits && ledger && seat < GW_SEATS ? malloc(sizeof *pages) : NULL;
  if (!pages) {
    if (limits) munmap(limits, sizeof(struct gw_limits));
    if (ledger) munmap(ledger, sizeof(struct gw_ledger));
    return false;
  }
  *pages = (struct pages){limits, ledger, NULL, (int)seat, ledger_fd, info.st_ino};
  pages->board = map_page(board_fd, sizeof(struct gw_board), PROT_READ | PROT_WRITE, &info);
  if (pages->board) pages->ledger->gpus[0].abilities |= GW_KNOWS_THE_BOARD;
  /* The old ones are left mapped: a launch may be reading them. */
  const struct pages *old = atomic_exchange(&link_pages, pages);
  /* Siblings that have yet to move must still find us alive in the old ledger. Closing comes before
   * locking, because closing any descriptor of a file drops the locks on it. */
  static const struct pages *_Atomic previous;
  if (old && old->ledger_inode != pages->ledger_inode) {
    const struct pages *oldest = previous;
    previous = old;
    old = oldest;
  }
  if (old && old->ledger_fd != ledger_fd && ledger_is_open(old)) close(old->ledger_fd);
  struct flock lock = seat_lock(pages->seat);
  fcntl(ledger_fd, F_SETLK, &lock);
  return true;
}

void pages_leave_seat(void) {
  struct pages *inherited = link_pages ? malloc(sizeof *inherited) : NULL;
  if (inherited) {
    *inherited = *link_pages;
    inherited->seat = -1;
  }
  link_pages = inherited;
}

int pages_slot(const struct pages *pages, const CUuuid *gpu) {
  for (int slot = 0; slot < GW_MAX_GPUS; slot++) {
    if (memcmp(pages->limits->gpus[slot].uuid, gpu, sizeof *gpu) == 0) return slot;
  }
  return -1;
}

bool pages_seat_is_vacant(const struct pages *pages, int seat) {
  struct flock lock = seat_lock(seat);
  return ledger_is_open(pages) && !fcntl(pages->ledger_fd, F_GETLK, &lock) &&
         lock.l_type == F_UNLCK;
}
