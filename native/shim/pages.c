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
static bool is_open(struct locked_file file) {
  struct stat info;
  return !fstat(file.fd, &info) && info.st_ino == file.inode && S_ISREG(info.st_mode) &&
         !info.st_nlink;
}

static struct flock byte_lock(int byte) {
  return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

/* Those that have yet to move must still find us alive in the old file, so that is kept as
 * `previous`. Closing comes before locking, because closing any descriptor of a file drops the
 * locks on it. */
static void move_lock(struct locked_file *previous, struct locked_file old, struct locked_file new,
                      int byte) {
  if (old.inode != new.inode) {
    struct locked_file oldest = *previous;
    *previous = old;
    old = oldest;
  }
  if (old.fd != new.fd && is_open(old)) close(old.fd);
  struct flock lock = byte_lock(byte);
  if (new.fd >= 0) fcntl(new.fd, F_SETLK, &lock);
}

/* An agent that has yet to read a card does not know its limits, and the old ones should stand. But
 * on a card that it does know, it would end a process that kept to old ones and so overran. */
static bool leaves_out_our_cards(const struct gw_limits *limits) {
  const struct pages *old = link_pages, new = {.limits = limits};
  bool any = false;
  for (int gpu = 0; old && old->slot >= 0 && gpu < GW_MAX_GPUS; gpu++) {
    const struct gw_gpu_limits *had = &old->limits->gpus[gpu];
    if (!old->counters->slots[gpu][old->slot].contexts) continue;
    int found = pages_find_gpu(&new, (const CUuuid *)had->uuid);
    bool had_cap = had->memory_cap || had->budget;
    if (found >= 0 && !(had_cap && limits->gpus[found].cap_unknown)) return false;
    any = true;
  }
  return any;
}

bool pages_adopt(int limits_fd, int counters_fd, int ledger_fd, const struct gw_welcome *welcome) {
  enum { WRITABLE = PROT_READ | PROT_WRITE };
  struct stat info, ledger_info = {0};
  void *limits = map_page(limits_fd, sizeof(struct gw_limits), PROT_READ, &info);
  void *counters = map_page(counters_fd, sizeof(struct gw_counters), WRITABLE, &info);
  void *ledger = map_page(ledger_fd, sizeof(struct gw_ledger), WRITABLE, &ledger_info);
  bool is_whole = limits && counters && (ledger || ledger_fd < 0) &&
                  welcome->slot < GW_PROCESS_SLOTS && welcome->account < GW_PROCESS_SLOTS;
  struct pages *pages = is_whole && !leaves_out_our_cards(limits) ? malloc(sizeof *pages) : NULL;
  if (!pages) {
    if (limits) munmap(limits, sizeof(struct gw_limits));
    if (counters) munmap(counters, sizeof(struct gw_counters));
    if (ledger) munmap(ledger, sizeof(struct gw_ledger));
    return false;
  }
  *pages = (struct pages){.limits = limits,
                          .counters = counters,
                          .ledger = ledger,
                          .slot = (int)welcome->slot,
                          .account = (int)welcome->account,
                          .counters_file = {counters_fd, info.st_ino},
                          .ledger_file = {ledger_fd, ledger_info.st_ino},
                          .older = link_pages};
  /* The old ones are left mapped: a launch may be reading them. */
  const struct pages *old = atomic_exchange(&link_pages, pages);
  static struct locked_file previous_counters = {.fd = -1}, previous_ledger = {.fd = -1};
  struct locked_file none = {.fd = -1};
  move_lock(&previous_counters, old ? old->counters_file : none, pages->counters_file, pages->slot);
  move_lock(&previous_ledger, old ? old->ledger_file : none, pages->ledger_file, pages->account);
  return true;
}

void pages_leave_slot(void) {
  struct pages *inherited = link_pages ? malloc(sizeof *inherited) : NULL;
  if (inherited) {
    *inherited = *link_pages;
    inherited->slot = inherited->account = -1;
  }
  link_pages = inherited;
}

int pages_find_gpu(const struct pages *pages, const CUuuid *uuid) {
  for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) {
    if (memcmp(pages->limits->gpus[gpu].uuid, uuid, sizeof *uuid) == 0) return gpu;
  }
  return -1;
}

static bool is_unlocked(struct locked_file file, int byte) {
  struct flock lock = byte_lock(byte);
  return is_open(file) && !fcntl(file.fd, F_GETLK, &lock) && lock.l_type == F_UNLCK;
}

bool pages_slot_is_vacant(const struct pages *pages, int slot) {
  return is_unlocked(pages->counters_file, slot);
}

bool pages_account_is_vacant(const struct pages *pages, int account) {
  return is_unlocked(pages->ledger_file, account);
}
