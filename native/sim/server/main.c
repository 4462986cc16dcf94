/* gpuwarden-sim DIRECTORY MIB:RESERVED:CONTEXT:SPEED:GPM:MIG:CONTENTS:LINK...
 *
 * Starts the device server, and returns once it listens. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "server.h"

#define CONTROL_SOCKET "control.sock"
#define LINGER_NS 3000000000ull

enum { EXIT_ALREADY_RUNNING = 3 };

typedef struct {
  enum { TIMER, BELL, LISTENER, PEER } role;
  int descriptor;
  bool is_control;
  bool is_owner; /* A Simulator object that keeps the server alive. */
  Client *client;
} Source;

static int poller;
static int owner_count;
static bool stopping;

static int checked(int result, const char *action) {
  if (result >= 0) return result;
  fprintf(stderr, "cannot %s: %s\n", action, strerror(errno));
  exit(EXIT_FAILURE);
}

static void watch(Source *source) {
  struct epoll_event interest = {.events = EPOLLIN, .data.ptr = source};
  checked(epoll_ctl(poller, EPOLL_CTL_ADD, source->descriptor, &interest), "watch a descriptor");
}

static int listen_at(const char *name, mode_t mode) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strcpy(address.sun_path, name);
  int listener = checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0), "make a socket");
  unlink(name);
  checked(bind(listener, (struct sockaddr *)&address, sizeof address), "bind a socket");
  checked(chmod(name, mode), "set a socket's mode");
  checked(listen(listener, SOMAXCONN), "listen");
  return listener;
}

static void accept_peer(const Source *listener) {
  int descriptor = accept4(listener->descriptor, NULL, NULL, SOCK_NONBLOCK);
  if (descriptor < 0) return;
  Source *peer = allocate_or_exit(sizeof *peer);
  *peer = (Source){.role = PEER, .descriptor = descriptor, .is_control = listener->is_control};
  watch(peer);
}

static void drop_peer(Source *peer) {
  if (peer->client) client_detach(peer->client);
  owner_count -= peer->is_owner;
  close(peer->descriptor);
  free(peer);
}

/* Both serve functions return false when the peer has gone. */
static bool serve_control(Source *peer) {
  char text[256] = "";
  ssize_t size = recv(peer->descriptor, text, sizeof text - 1, 0);
  if (size <= 0) return size < 0 && errno == EAGAIN;
  uint64_t result = 0;
  bool understood = true;
  if (strcmp(text, "own") == 0) {
    owner_count += !peer->is_owner;
    peer->is_owner = true;
  } else if (strcmp(text, "users") == 0) {
    result = owner_count;
    for (const Client *client = clients; client; client = client->next) result++;
  } else if (strcmp(text, "stop") == 0) {
    stopping = true;
  } else {
    understood = control_run(text, &result);
    clients_publish_faults();
  }
  size = understood ? sprintf(text, "%" PRIu64, result) : sprintf(text, "refused");
  return send(peer->descriptor, text, size, MSG_NOSIGNAL) > 0;
}

static uint32_t pid_of(const Source *peer) {
  struct ucred process = {0};
  socklen_t size = sizeof process;
  getsockopt(peer->descriptor, SOL_SOCKET, SO_PEERCRED, &process, &size);
  return process.pid;
}

static void attach_with_channel(Source *peer, int channel) {
  if (!peer->client) peer->client = client_attach(pid_of(peer), channel);
}

/* The server's own user counts as root, so that anyone can divide a simulator of their own. */
static bool is_root(const Source *peer) {
  struct ucred process;
  socklen_t size = sizeof process;
  return getsockopt(peer->descriptor, SOL_SOCKET, SO_PEERCRED, &process, &size) == 0 &&
         (process.uid == 0 || process.uid == geteuid());
}

static bool answer_request(Source *peer, const Request *request, const void *data, size_t size,
                           int descriptor) {
  static Answer answer;
  if (request->kind == REQUEST_DOORBELL) return true;
  if (request->kind == REQUEST_ATTACH) attach_with_channel(peer, descriptor);

  answer.reply = (Reply){0};
  if (request->kind >= READING_CARD_COUNT) {
    reading_answer(request, request->kind >= MIG_READ_AS_ROOT && is_root(peer), &answer);
    namespaces_translate(request, pid_of(peer), &answer);
  } else if (request->kind == REQUEST_CHECKPOINT) {
    answer.reply.status =
        is_root(peer) ? checkpoint_step(request->address, request->value, &answer.reply.value)
                      : CUDA_ERROR_NOT_PERMITTED;
  } else if (peer->client) {
    client_answer(peer->client, request, data, size, descriptor, &answer);
  } else {
    return false;
  }
  return send(peer->descriptor, &answer, sizeof answer.reply + answer.reply.size, MSG_NOSIGNAL) > 0;
}

static bool serve_driver(Source *peer) {
  static unsigned char data[MAX_PAYLOAD];
  Request request;
  struct iovec parts[] = {{&request, sizeof request}, {data, sizeof data}};
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  struct msghdr message = {.msg_iov = parts,
                           .msg_iovlen = COUNT(parts),
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  ssize_t size = recvmsg(peer->descriptor, &message, 0);
  if (size < (ssize_t)sizeof request) return size < 0 && errno == EAGAIN;
  int descriptor = -1;
  const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  if (header) memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
  bool is_there = answer_request(peer, &request, data, size - sizeof request, descriptor);
  if (header) close(descriptor);
  return is_there;
}

static void catch_up(void) {
  /* The time first: whatever was submitted before it is then in a ring. */
  uint64_t now_ns = monotonic_ns();
  clients_collect_work();
  engine_advance(now_ns);
}

static void serve(Source *source) {
  if (source->role == BELL) eventfd_read(source->descriptor, &(eventfd_t){0});
  if (source->role == LISTENER) accept_peer(source);
  if (source->role != PEER) return;
  exports_drop_closed();
  catch_up();
  if (!(source->is_control ? serve_control(source) : serve_driver(source))) drop_peer(source);
}

static uint64_t publish_deadline(void) {
  /* A client skips the doorbell while it has a watched op pending. If that op has just completed,
   * what the client wrote meanwhile has to be found here. */
  clients_collect_work();
  uint64_t deadline_ns = engine_next_deadline();
  for (Client *client = clients; client; client = client->next) {
    client->channel->current_until_ns = deadline_ns;
  }
  return deadline_ns;
}

static void set_timer(int timer, uint64_t deadline_ns) {
  static uint64_t set_for_ns = NEVER;
  if (deadline_ns == set_for_ns) return;
  set_for_ns = deadline_ns;
  struct itimerspec setting = {0};
  if (deadline_ns != NEVER) {
    setting.it_value = (struct timespec){deadline_ns / 1000000000, deadline_ns % 1000000000};
  }
  checked(timerfd_settime(timer, TFD_TIMER_ABSTIME, &setting, NULL), "set the timer");
}

static void run(int timer) {
  uint64_t exit_ns = NEVER;
  while (!stopping) {
    catch_up();
    if (clients || owner_count) {
      exit_ns = NEVER;
    } else if (exit_ns == NEVER) {
      exit_ns = monotonic_ns() + LINGER_NS;
    } else if (monotonic_ns() >= exit_ns) {
      return;
    }
    uint64_t deadline_ns = publish_deadline();
    set_timer(timer, MIN(deadline_ns, exit_ns));

    struct epoll_event ready[64];
    int count = epoll_wait(poller, ready, COUNT(ready), -1);
    for (int i = 0; i < count; i++) serve(ready[i].data.ptr);
  }
}

static bool add_cards(int count, char **descriptions) {
  for (int i = 0; i < count; i++) {
    uint32_t total_mib, reserved_mib, context_mib;
    double speed, link_speed = 55;
    int has_gpm, has_mig = true, has_contents = false;
    if (sscanf(descriptions[i], "%" SCNu32 ":%" SCNu32 ":%" SCNu32 ":%lf:%d:%d:%d:%lf", &total_mib,
               &reserved_mib, &context_mib, &speed, &has_gpm, &has_mig, &has_contents,
               &link_speed) < 5) {
      return false;
    }
    if (!(speed > 0) || !(link_speed > 0) || reserved_mib > total_mib || card_count == MAX_CARDS)
      return false;
    CardMemory memory = {(uint64_t)total_mib << 20, (uint64_t)reserved_mib << 20, 0};
    card_add(memory, (uint64_t)context_mib << 20, speed, has_gpm, has_mig);
    cards[card_count - 1].has_contents = has_contents;
    cards[card_count - 1].link_speed = link_speed;
  }
  return true;
}

/* Hardware does not queue for a CPU, nor run out of descriptors. Either request may be denied. */
static void ask_for_resources(void) {
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

int main(int argc, char **argv) {
  engine_start();
  if (argc < 2 || !add_cards(argc - 2, argv + 2)) {
    fprintf(stderr,
            "give a directory and at most %d cards, each with no more reserved than "
            "total memory and a speed above 0\n",
            MAX_CARDS);
    return EXIT_FAILURE;
  }
  checked(chdir(argv[1]), "enter the directory");
  int lock = checked(open("server.lock", O_RDWR | O_CREAT, 0600), "open the lock");
  if (flock(lock, LOCK_EX | LOCK_NB) != 0) return EXIT_ALREADY_RUNNING;
  int device = checked(open(DEVICE_FILE, O_RDONLY | O_CREAT, 0644), "make the device file");
  checked(fchmod(device, 0644), "set the device file's mode");
  close(device);
  for (int i = 0; i < card_count; i++) mig_recall(&cards[i]);

  poller = checked(epoll_create1(0), "make a poller");
  Source sources[] = {
      {.role = TIMER, .descriptor = checked(timerfd_create(CLOCK_MONOTONIC, 0), "make a timer")},
      {.role = BELL, .descriptor = checked(host_memory_start(), "make an eventfd")},
      {.role = LISTENER, .descriptor = listen_at(DRIVER_SOCKET, 0666)},
      {.role = LISTENER, .descriptor = listen_at(CONTROL_SOCKET, 0600), .is_control = true},
  };
  for (size_t i = 0; i < COUNT(sources); i++) watch(&sources[i]);

  if (checked(fork(), "fork") != 0) _exit(EXIT_SUCCESS);
  setsid();
  ask_for_resources();
  run(sources[0].descriptor);
  unlink(DRIVER_SOCKET);
  unlink(CONTROL_SOCKET);
  /* Unlocked before peers see their sockets close, so that one of them can start a new server. */
  close(lock);
  _exit(EXIT_SUCCESS);
}
