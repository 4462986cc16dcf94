#include "hold.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "journal.h"

#define BIT(signal) (UINT64_C(1) << ((signal) - 1))

enum { NOBODY = 0 };

/* Only a cgroup that the agent made for pausing: never a container's own, never the root. */
static int open_freezer(const char *cgroup) {
  static const char prefix[] = "/gpuwarden-pause-";
  const char *leaf = strrchr(cgroup, '/');
  if (!leaf || strncmp(leaf, prefix, sizeof prefix - 1) != 0) return -1;
  char path[CGROUP_PATH_SIZE + sizeof "/cgroup.freeze"];
  snprintf(path, sizeof path, "%s/cgroup.freeze", cgroup);
  return open(path, O_WRONLY | O_CLOEXEC);
}

/* The file stays open until the thaw, which must work when no descriptor is left. */
static bool freeze(struct hold *hold) {
  if ((hold->freezer = open_freezer(hold->target.cgroup)) < 0) return false;
  if (write(hold->freezer, "1", 1) == 1) return true;
  close(hold->freezer);
  return false;
}

static bool thaw_and_close(int freezer) {
  if (freezer < 0) return false;
  bool written = pwrite(freezer, "0", 1, 0) == 1;
  close(freezer);
  return written;
}

/* If the pacer and the agent are killed together, the kernel itself sends SIGCONT: whichever end
 * of this pipe it closes first raises the signal through the other. */
static bool lay_tripwire(struct hold *hold) {
  if (pipe2(hold->tripwire, O_CLOEXEC)) return false;
  for (int end = 0; end < 2; end++) {
    fcntl(hold->tripwire[end], F_SETSIG, SIGCONT);
    fcntl(hold->tripwire[end], F_SETFL, O_ASYNC);
  }
  return true;
}

/* It is aimed only during our own stops, so that it cannot undo someone else's. */
static void aim_tripwire(const struct hold *hold, int64_t pid) {
  for (int end = 0; end < 2; end++) fcntl(hold->tripwire[end], F_SETOWN, (pid_t)pid);
}

static bool stop_by_signal(struct hold *hold) {
  if (hold->tripwire[0] < 0 && !lay_tripwire(hold)) return false;
  aim_tripwire(hold, hold->target.pid);
  if (pidfd_signal(hold->pidfd, SIGSTOP)) return true;
  aim_tripwire(hold, NOBODY);
  return false;
}

/* A stop signal sent to a process that is already stopped stays pending. That is how we learn that
 * someone else wants it stopped too. */
static void resume_by_signal(int pidfd, struct process_status status) {
  static const int job_control[] = {SIGTSTP, SIGTTIN, SIGTTOU};
  if (status.stopped && status.pending & BIT(SIGSTOP)) return;
  pidfd_signal(pidfd, SIGCONT);
  /* SIGCONT discards these. The process may have handlers for them, so it must get them itself. */
  for (size_t i = 0; i < sizeof job_control / sizeof *job_control; i++) {
    if (status.pending & BIT(job_control[i])) pidfd_signal(pidfd, job_control[i]);
  }
}

static bool read_status(struct hold *hold, struct process_status *status) {
  if (hold->status_fd < 0) hold->status_fd = status_open(hold->target.pid);
  return status_read(hold->status_fd, status);
}

static bool stopped_by_another(struct hold *hold) {
  struct process_status status;
  if (!read_status(hold, &status)) return true;
  return status.stopped || status.in_debugger || status.pending & BIT(SIGSTOP);
}

struct hold hold_begin(const struct target *target, int pidfd, int slot) {
  return (struct hold){*target, pidfd, slot, .status_fd = -1, .tripwire = {-1, -1}};
}

void hold_end(struct hold *hold) {
  hold_resume(hold, hold_status(hold));
  const int descriptors[] = {hold->pidfd, hold->status_fd, hold->tripwire[0], hold->tripwire[1]};
  for (size_t i = 0; i < sizeof descriptors / sizeof *descriptors; i++) {
    if (descriptors[i] >= 0) close(descriptors[i]);
  }
}

struct process_status hold_status(struct hold *hold) {
  struct process_status status = {0};
  if (hold->held) read_status(hold, &status);
  return status;
}

bool is_asked_to_end(struct process_status status) {
  return status.pending & (BIT(SIGTERM) | BIT(SIGINT) | BIT(SIGHUP) | BIT(SIGQUIT));
}

void hold_stop(struct hold *hold) {
  const char *cgroup = hold->target.cgroup;
  if (hold->held || (!*cgroup && stopped_by_another(hold))) return;
  if (!journal_record(hold->slot, &hold->target)) return;
  hold->held = *cgroup ? freeze(hold) : stop_by_signal(hold);
  if (!hold->held) journal_erase(hold->slot);
}

void hold_resume(struct hold *hold, struct process_status status) {
  if (!hold->held) return;
  if (*hold->target.cgroup) {
    thaw_and_close(hold->freezer);
  } else {
    resume_by_signal(hold->pidfd, status);
    aim_tripwire(hold, NOBODY);
  }
  hold->held = false;
  journal_erase(hold->slot);
}

bool hold_undo(const struct target *target) {
  if (*target->cgroup) return thaw_and_close(open_freezer(target->cgroup));
  int pidfd = process_open(target->pid, target->start_ticks);
  if (pidfd < 0) return false;
  struct hold hold = hold_begin(target, pidfd, 0);
  struct process_status status = {0};
  read_status(&hold, &status);
  resume_by_signal(pidfd, status);
  hold_end(&hold);
  return true;
}
