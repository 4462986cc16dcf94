/* The pacer: a process of its own that stops and resumes tenants on time, and outlives the agent.
 *
 *   gw-pacer serve JOURNAL     take orders from the socket on standard input
 *   gw-pacer release JOURNAL   undo every recorded stop, printing each pid, and exit */
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hold.h"
#include "journal.h"
#include "timetable.h"
#include "timing.h"

/* Tells the agent that we are alive. */
static void acknowledge(void) { send(STDIN_FILENO, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

/* False once the agent has gone. */
static bool take_order(void) {
  struct order order = {0};
  int pidfd = -1;
  union {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof pidfd)];
  } control;
  struct msghdr message = {.msg_iov = &(struct iovec){&order, sizeof order - 1},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
  ssize_t size = recvmsg(STDIN_FILENO, &message, MSG_CMSG_CLOEXEC);
  if (size < (ssize_t)offsetof(struct order, target.cgroup)) return false;
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  if (rights && rights->cmsg_type == SCM_RIGHTS) memcpy(&pidfd, CMSG_DATA(rights), sizeof pidfd);
  timetable_obey(&order, pidfd, now_ns());
  acknowledge();
  return true;
}

static int catch_ending_signals(void) {
  static const int ending[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < sizeof ending / sizeof *ending; i++) sigaddset(&set, ending[i]);
  sigprocmask(SIG_BLOCK, &set, NULL);
  return signalfd(-1, &set, SFD_CLOEXEC);
}

static void serve(void) {
  struct pollfd watch[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                           {.fd = catch_ending_signals(), .events = POLLIN}};
  /* Where allowed, so that turns end on time on a node whose CPUs are all busy. */
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  acknowledge();
  for (;;) {
    int64_t wake = timetable_advance(now_ns());
    struct timespec timeout = to_timespec(max_ns(wake - now_ns(), 0));
    if (ppoll(watch, 2, wake == INT64_MAX ? NULL : &timeout, NULL) <= 0) continue;
    if (watch[1].revents || !take_order()) break;
  }
  timetable_clear();
}

static void undo(const struct target *target) {
  if (hold_undo(target)) printf("%" PRId64 "\n", target->pid);
}

int main(int argc, char **argv) {
  bool serving = argc == 3 && strcmp(argv[1], "serve") == 0;
  if (!serving && (argc != 3 || strcmp(argv[1], "release") != 0)) {
    fprintf(stderr, "usage: gw-pacer serve|release JOURNAL\n");
    return 2;
  }
  signal(SIGPIPE, SIG_IGN);
  const char *problem = journal_take_over(argv[2], undo);
  if (problem) {
    fprintf(stderr, "cannot use the journal of stops %s: %s\n", argv[2], problem);
    return 1;
  }
  if (serving) serve();
  return 0;
}
