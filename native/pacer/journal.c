#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include "procfs.h"

enum { JOURNAL_VERSION = 1, EXIT_PATIENCE_MS = 500, TAKEOVER_TRIES = 3 };

/* Followed by one struct target per slot. A pid of zero, or a hole, is an empty slot. There is no
 * fsync: the file need only outlive processes, since a reboot ends every stop. */
struct header {
  char magic[8];
  uint64_t version;
  char boot_id[48];
};

static int journal = -1;

static off_t slot_offset(int slot) {
  return (off_t)sizeof(struct header) + slot * (off_t)sizeof(struct target);
}

static pid_t lock_holder(void) {
  struct flock lock = {.l_type = F_WRLCK};
  return fcntl(journal, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

static bool exits_soon(int pidfd) {
  return poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, EXIT_PATIENCE_MS) > 0;
}

static void end_predecessor(void) {
  pid_t pid = lock_holder();
  int pidfd = pid > 0 ? pidfd_of(pid) : -1;
  if (pidfd < 0) return;
  if (lock_holder() == pid) { /* still, so the pidfd is not of a process that reused the pid */
    pidfd_signal(pidfd, SIGTERM);
    pidfd_signal(pidfd, SIGCONT);
    if (!exits_soon(pidfd) && pidfd_signal(pidfd, SIGKILL)) exits_soon(pidfd);
  }
  close(pidfd);
}

static bool take_lock(void) {
  for (int i = 0; i < TAKEOVER_TRIES; i++) {
    if (fcntl(journal, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0) return true;
    end_predecessor();
  }
  return false;
}

static void replay(void (*undo)(const struct target *)) {
  for (int slot = 0; slot < JOURNAL_SLOTS; slot++) {
    struct target target = {0};
    if (pread(journal, &target, sizeof target - 1, slot_offset(slot)) <= 0) return;
    if (target.pid > 0) undo(&target);
  }
}

const char *journal_take_over(const char *path, void (*undo)(const struct target *)) {
  struct header ours = {.magic = "GWSTOPS", .version = JOURNAL_VERSION}, found;
  read_small_file("/proc/sys/kernel/random/boot_id", ours.boot_id, sizeof ours.boot_id);
  journal = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (journal < 0) return strerror(errno);
  if (!take_lock()) return "another pacer holds it and cannot be ended";
  if (pread(journal, &found, sizeof found, 0) == sizeof found) {
    bool is_journal = memcmp(found.magic, ours.magic, sizeof ours.magic) == 0;
    if (is_journal && found.version != ours.version) return "a newer gpuwarden wrote it";
    if (memcmp(&found, &ours, sizeof ours) == 0) replay(undo);
  }
  if (ftruncate(journal, 0) || pwrite(journal, &ours, sizeof ours, 0) != sizeof ours) {
    return strerror(errno);
  }
  return NULL;
}

bool journal_record(int slot, const struct target *target) {
  size_t size = offsetof(struct target, cgroup) + strlen(target->cgroup) + 1;
  return pwrite(journal, target, size, slot_offset(slot)) == (ssize_t)size;
}

void journal_erase(int slot) {
  const int64_t no_pid = 0;
  /* If this fails, a successor may send one needless SIGCONT. Nothing better can be done. */
  if (pwrite(journal, &no_pid, sizeof no_pid, slot_offset(slot)) < 0) return;
}
