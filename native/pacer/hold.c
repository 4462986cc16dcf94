#include "hold.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "stops.h"

#define BIT(signal) (UINT64_C(1) << ((signal) - 1))

enum { NOBODY = 0 };

/* Only a cgroup that the agent made for pausing: never a container's own, never the root. */
static int open_freezer(const char *cgroup) {
  static const char prefix[] = "/gpuwarden-pause-";
  const char *leaf = strrchr(cgroup, '/');
  if (!leaf || strncmp(leaf, prefix, sizeof prefix - 1) != 0) {
    errno = EINVAL;
    return -1;
  }
  char path[CGROUP_PATH_SIZE + sizeof "/cgroup.freeze"];
  snprintf(path, sizeof path, "%s/cgroup.freeze", cgroup);
  return open(path, O_WRONLY | O_CLOEXEC);
}

static bool set_frozen(int freezer, bool frozen) {
  return freezer >= 0 && pwrite(freezer, frozen ? "1" : "0", 1, 0) == 1;
}

/* The file stays open, so the thaw works when no descriptor is left. If its cgroup has been removed
 * it takes no writes, and there may be a new one at the same path. */
static bool freeze(struct hold *hold) {
  if (set_frozen(hold->freezer, true)) return true;
  if (hold->freezer >= 0) close(hold->freezer);
  hold->freezer = open_freezer(hold->target.cgroup);
  return set_frozen(hold->freezer, true);
}

static bool thaw_and_close(int freezer) {
  if (freezer < 0) return false;
  bool written = set_frozen(freezer, false);
  close(freezer);
  return written;
}

/* If the pacer is killed along with its rescuer, the kernel itself sends SIGCONT: whichever end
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
  return hold->status_fd >= 0 && status_read(hold->status_fd, status);
}

static bool is_stopped(struct process_status status) {
  return status.stopped || status.in_debugger || status.pending & BIT(SIGSTOP);
}

/* Not while someone else stops the process, since a wrapper passes its SIGCONT on. One that has
 * ended, as by a kill during our stop, needs its wrappers awake to be reaped. */
static void wake_wrappers(struct hold *hold) {
  if (!hold->wrappers.count) return;
  struct process_status status = {0};
  read_status(hold, &status);
  if (!is_stopped(status) && !(status.pending & BIT(SIGTSTP))) wrappers_wake(&hold->wrappers);
}

struct hold hold_begin(const struct target *target, int pidfd, int row) {
  return (struct hold){*target, pidfd, row, .freezer = -1, .status_fd = -1, .tripwire = {-1, -1}};
}

void hold_end(struct hold *hold) {
  hold_resume(hold, hold_status(hold));
  wake_wrappers(hold);
  wrappers_close(&hold->wrappers);
  const int descriptors[] = {hold->pidfd, hold->freezer, hold->status_fd, hold->tripwire[0],
                             hold->tripwire[1]};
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

static bool stop(struct hold *hold) {
  bool by_signal = !*hold->target.cgroup;
  if (by_signal) {
    struct process_status status;
    if (!read_status(hold, &status)) return false;
    if (is_stopped(status)) return true; /* by someone else */
    if (!wrappers_open(&hold->wrappers, hold->status_fd, hold->target.wrappers)) return false;
  }
  stops_record(hold->row, &hold->target);
  hold->held = by_signal ? stop_by_signal(hold) : freeze(hold);
  int error = errno;
  if (!hold->held) stops_erase(hold->row);
  errno = error;
  return hold->held;
}

void hold_stop(struct hold *hold) {
  if (!hold->held) hold->error = stop(hold) ? 0 : errno;
}

void hold_resume(struct hold *hold, struct process_status status) {
  if (!hold->held) return;
  if (*hold->target.cgroup) {
    set_frozen(hold->freezer, false);
  } else {
    resume_by_signal(hold->pidfd, status);
    aim_tripwire(hold, NOBODY);
    wake_wrappers(hold);
  }
  hold->held = false;
  stops_erase(hold->row);
}

/* False if the process is gone. */
static bool undo(const struct target *target, bool wrappers_only) {
  if (*target->cgroup) return thaw_and_close(open_freezer(target->cgroup));
  int pidfd = process_open(target->pid, target->start_ticks);
  if (pidfd < 0) return false;
  struct hold hold = hold_begin(target, pidfd, 0);
  struct process_status status = {0};
  read_status(&hold, &status);
  if (!wrappers_only) resume_by_signal(pidfd, status);
  wrappers_open(&hold.wrappers, hold.status_fd, target->wrappers);
  hold_end(&hold);
  return true;
}

void hold_undo_all(const struct target *targets, int count, FILE *resumed) {
  bool any_wrapped = false;
  for (const struct target *target = targets; target < targets + count; target++) {
    if (!target->pid || !undo(target, false)) continue;
    if (resumed) fprintf(resumed, "%" PRId64 "\n", target->pid);
    any_wrapped |= target->wrappers > 0;
  }
  if (!any_wrapped) return;
  sleep_ns(WRAPPERS_LAG);
  for (const struct target *target = targets; target < targets + count; target++) {
    if (target->pid && target->wrappers) undo(target, true);
  }
}
