/* The scheduler: a child of the agent that works the gates of every card, and gives the pacer the
 * turns of paused tenants. It never calls the driver, which can be waiting at a gate.
 *
 * Its standard input is the agent's socket, and its standard output is the pacer's. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "roster.h"
#include "turns.h"

/* Descriptors that did not come are -1. False once the agent has gone. */
static bool receive(struct message *message, int fds[2]) {
  union {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(2 * sizeof(int))];
  } control;
  struct msghdr header = {.msg_iov = &(struct iovec){message, sizeof *message},
                          .msg_iovlen = 1,
                          .msg_control = &control,
                          .msg_controllen = sizeof control};
  fds[0] = fds[1] = -1;
  if (recvmsg(STDIN_FILENO, &header, 0) != sizeof *message) return false;
  struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
  if (rights) memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
  return true;
}

static struct table *receive_table(void) {
  struct message message;
  int fds[2];
  if (!receive(&message, fds) || message.kind != NEW_TABLE) return NULL;
  void *table = mmap(NULL, sizeof(struct table), PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
  close(fds[0]);
  return table == MAP_FAILED ? NULL : table;
}

static bool obey_agent(void) {
  struct message message;
  int fds[2];
  if (!receive(&message, fds)) return false;
  if (message.kind == ADD_TENANT) tenants_add(message.tenant, fds[0], fds[1]);
  struct tenant *tenant = tenants_find(message.tenant);
  if (tenant && message.kind == DROP_TENANT) {
    roster_forget(tenant, now_ns());
    tenants_drop(tenant);
  } else if (tenant) {
    tenants_greet(tenant);
  }
  roster_read(now_ns());
  return true;
}

static void answer_bells(int bells) {
  struct epoll_event event;
  struct tenant *tenant = epoll_wait(bells, &event, 1, 0) > 0 ? tenants_find(event.data.u64) : NULL;
  if (!tenant) return;
  bool has_new_gate = tenants_note_gates(tenant);
  if (has_new_gate) roster_read(now_ns());
  bool woken = roster_wake(tenant, now_ns());
  roster_dispatch(now_ns()); /* First, since a request of high priority may be waiting. */
  tenants_hear_bell(tenant, woken || has_new_gate);
}

static void beat(void) {
  if (tenants_beat()) roster_read(now_ns());
  roster_beat(now_ns());
  send(STDIN_FILENO, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  send(TURNS_SOCKET, &(struct turn){0}, sizeof(struct turn), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void schedule(int bells, int ending_signals) {
  struct pollfd watch[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                           {.fd = ending_signals, .events = POLLIN},
                           {.fd = bells, .events = POLLIN}};
  for (int64_t next_beat = 0;;) {
    if (now_ns() >= next_beat) {
      beat();
      next_beat = now_ns() + HEARTBEAT;
    }
    int64_t wake = min_ns(roster_dispatch(now_ns()), next_beat);
    struct timespec timeout = to_timespec(max_ns(wake - now_ns(), 0));
    int ready = ppoll(watch, 3, &timeout, NULL);
    if (ready < 0 && errno != EINTR) return;
    if (ready <= 0) continue;
    if (watch[1].revents || (watch[0].revents && !obey_agent())) return;
    if (watch[2].revents) answer_bells(bells);
  }
}

static int catch_ending_signals(void) {
  static const int ending[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < sizeof ending / sizeof *ending; i++) sigaddset(&set, ending[i]);
  sigprocmask(SIG_BLOCK, &set, NULL);
  return signalfd(-1, &set, 0);
}

int main(void) {
  struct table *table = receive_table();
  int bells = epoll_create1(0), ending_signals = catch_ending_signals();
  if (!table || bells < 0 || ending_signals < 0) {
    perror("gw-sched, which only the agent can start");
    return 1;
  }
  /* Where allowed, so that a card does not idle on a node whose CPUs are all busy. */
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  prctl(PR_SET_TIMERSLACK, MICROSECOND);
  tenants_start(bells);
  roster_start(table);
  roster_read(now_ns());
  schedule(bells, ending_signals);
  tenants_drop_all();
  return 0;
}
