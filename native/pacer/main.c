/* The pacer: a process of its own that stops and resumes tenants on time, and outlives the agent.
 *
 *   gw-pacer serve             take orders from the socket on standard input and turns from the
 *                              one on standard output, with the journal at $STOPS_JOURNAL
 *   gw-pacer release JOURNAL   undo every recorded stop, printing each pid, and exit */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hold.h"
#include "journal.h"
#include "rescuer.h"
#include "stops.h"
#include "timetable.h"
#include "timing.h"

static void tell_agent(struct report report) {
  send(STDIN_FILENO, &report, sizeof report, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* False once the agent has gone. */
static bool take_order(void) {
  struct order order = {0};
  size_t most = offsetof(struct order, target.cgroup) + CGROUP_PATH_SIZE - 1;
  ssize_t size = recv(STDIN_FILENO, &order, most, 0);
  if (size < (ssize_t)offsetof(struct order, target.cgroup)) return false;
  order.target.wrappers = (uint8_t)min_ns(order.wrappers, MOST_WRAPPERS);
  int error = timetable_obey(&order, now_ns());
  if (error && error != ESRCH) {
    tell_agent((struct report){order.target.pid, order.target.start_ticks, error});
  }
  return true;
}

static bool take_turn(void) {
  struct turn turn;
  ssize_t size = recv(TURNS_SOCKET, &turn, sizeof turn, MSG_DONTWAIT);
  if (size == sizeof turn) timetable_take_turn(turn, now_ns());
  return size > 0 || (size < 0 && errno == EAGAIN);
}

/* SIGCHLD says that the rescuer has died or been stopped. Nobody may be held without one, so that
 * ends us too, and the agent starts a new pair. */
static int catch_ending_signals(void) {
  static const int ending[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGCHLD};
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < sizeof ending / sizeof *ending; i++) sigaddset(&set, ending[i]);
  signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &set, NULL);
  return signalfd(-1, &set, SFD_CLOEXEC);
}

static void keep_time(int ending_signals) {
  struct pollfd watch[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                           {.fd = ending_signals, .events = POLLIN},
                           {.fd = TURNS_SOCKET, .events = POLLIN}};
  for (int64_t next_beat = 0;;) {
    if (now_ns() >= next_beat) {
      stops_tend();
      tell_agent((struct report){0});
      next_beat = now_ns() + HEARTBEAT;
    }
    int64_t wake = min_ns(timetable_advance(now_ns()), next_beat);
    struct timespec timeout = to_timespec(max_ns(wake - now_ns(), 0));
    int ready = ppoll(watch, 3, &timeout, NULL);
    if (ready < 0 && errno != EINTR) return;
    if (ready <= 0) continue;
    if (watch[1].revents || (watch[0].revents && !take_order())) return;
    if (watch[2].revents && !take_turn()) watch[2].fd = -1;
  }
}

/* Returns NULL, or what is wrong with the journal. */
static const char *undo_recorded_stops(const char *journal, FILE *resumed) {
  struct target *recorded = calloc(MOST_TARGETS, sizeof *recorded);
  if (!recorded) return strerror(errno);
  int count = 0;
  const char *problem = journal_take_over(journal, recorded, &count);
  hold_undo_all(recorded, count, resumed);
  journal_clear();
  free(recorded);
  return problem;
}

static int serve(const char *journal, char **argv) {
  undo_recorded_stops(journal, NULL);
  /* Where allowed, so that turns end on time on a node whose CPUs are all busy. */
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  struct stops *stops = stops_create();
  if (stops) stops_tend(); /* first, so that the rescuer has the same journal */
  int ending_signals = stops ? catch_ending_signals() : -1;
  if (ending_signals < 0 || !rescuer_start(stops, argv)) {
    tell_agent((struct report){.error = errno});
    return 1;
  }
  keep_time(ending_signals);
  timetable_clear();
  rescuer_end();
  return 0;
}

static int release(const char *journal) {
  const char *problem = undo_recorded_stops(journal, stdout);
  if (problem) fprintf(stderr, "cannot use the journal of stops %s: %s\n", journal, problem);
  return problem != NULL;
}

int main(int argc, char **argv) {
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  const char *journal = getenv("STOPS_JOURNAL");
  if (argc == 2 && journal && strcmp(argv[1], "serve") == 0) return serve(journal, argv);
  if (argc == 3 && strcmp(argv[1], "release") == 0) return release(argv[2]);
  fprintf(stderr, "usage: gw-pacer release JOURNAL\n");
  return 2;
}
