#include "link.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "driver.h"
#include "futex.h"
#include "lock.h"
#include "timing.h"

enum { FIRST_ANSWER_MS = 3000, FOREVER = -1, NUDGE_SIZE = 1 };
#define RETRY_INTERVAL (200 * MILLISECOND)

atomic_bool link_ready;
_Atomic uint32_t link_nudges;
static atomic_bool link_started;
const struct link_listener *_Atomic link_listener;

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static _Atomic int connection = -1;
static _Atomic ino_t connection_inode;
static lock_t hanging_up; /* so that no request is sent to a number that was just closed */

static int bell = -1;
static ino_t bell_inode;
static lock_t ringing;

/* A program may close every descriptor and reuse our number for a file of its own. */
static bool is_socket(int fd, ino_t inode) {
  struct stat info;
  return fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) && info.st_ino == inode;
}

static bool still_ours(void) { return is_socket(connection, connection_inode); }

static void hang_bell(int fd) {
  struct stat info = {0};
  lock_take(&ringing);
  if (bell != fd && is_socket(bell, bell_inode)) close(bell);
  bell = fstat(fd, &info) ? -1 : fd;
  bell_inode = info.st_ino;
  lock_drop(&ringing);
}

void link_ring_bell(void) {
  lock_take(&ringing);
  if (is_socket(bell, bell_inode)) send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  lock_drop(&ringing);
}

static void hang_up(void) {
  lock_take(&hanging_up);
  if (still_ours()) close(connection);
  connection = -1;
  lock_drop(&hanging_up);
}

static bool dial(void) {
  struct stat info;
  int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return false;
  if (fstat(fd, &info) || connect(fd, (struct sockaddr *)&address, sizeof address)) {
    close(fd);
    return false;
  }
  connection_inode = info.st_ino;
  connection = fd;
  return true;
}

static bool receive(void) {
  struct gw_welcome welcome = {0};
  int fds[4] = {-1, -1, -1, -1}; /* As many as the padded message has room for. */
  union {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof fds)];
  } control;
  struct msghdr message = {.msg_iov = &(struct iovec){&welcome, sizeof welcome},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
  ssize_t size = still_ours() ? recvmsg(connection, &message, MSG_CMSG_CLOEXEC) : 0;
  if (size <= 0) return false;
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  if (!rights || rights->cmsg_type != SCM_RIGHTS) return size == NUDGE_SIZE;
  size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  memcpy(fds, CMSG_DATA(rights), count * sizeof(int));
  bool adopted = count >= 3 && welcome.magic == GW_MAGIC &&
                 welcome.version == GW_CONTRACT_VERSION &&
                 pages_adopt(fds[0], fds[1], fds[3], &welcome);
  for (size_t i = 0; i < count; i++) {
    if (!adopted || i == 0) close(fds[i]);
  }
  if (adopted) hang_bell(fds[2]);
  if (adopted && link_listener) link_listener->welcomed();
  return adopted;
}

static void listen_for_agent(int timeout_ms) {
  struct pollfd watch = {.fd = connection, .events = POLLIN};
  if (poll(&watch, 1, timeout_ms) <= 0) return;
  if (!receive()) hang_up();
  link_nudges++;
  futex_wake(&link_nudges);
}

void link_await_nudge(uint32_t seen, int64_t at_most) { futex_wait(&link_nudges, seen, at_most); }

/* Makes no CUDA call, so it cannot race with a capture or with the driver's teardown at exit. */
static void *stay_connected(void *unused) {
  for (;;) {
    if (connection >= 0) {
      listen_for_agent(FOREVER);
    } else {
      sleep_ns(RETRY_INTERVAL);
      dial();
    }
  }
  return unused;
}

bool link_start_thread(void *(*run)(void *)) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all); /* The program's signals belong to its own threads. */
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = pthread_create(&thread, NULL, run, NULL) == 0;
  if (started) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

static void forget_parent(void) {
  lock_drop(&hanging_up);
  lock_drop(&ringing);
  hang_up();
  pages_leave_slot();
  if (link_listener) link_listener->forked();
  link_ready = link_started = false;
}

static void connect_first(void) {
  const char *directory = getenv("GPUWARDEN_DIR");
  if (!directory || !*directory) {
    directory = access(GW_CONTAINER_DIR, F_OK) ? GW_DEFAULT_DIR : GW_CONTAINER_DIR;
  }
  snprintf(address.sun_path, sizeof address.sun_path, "%s/" GW_SOCKET_NAME, directory);
  if (dial()) listen_for_agent(FIRST_ANSWER_MS);
  if (!link_pages) {
    dprintf(STDERR_FILENO, "gpuwarden: no agent answers at %s; limits apply once one does\n",
            address.sun_path);
  }
  link_start_thread(stay_connected);
}

void link_start(void) {
  static atomic_bool watching_forks;
  int saved_errno = errno;
  if (atomic_exchange(&link_started, true)) {
    /* Or this thread would allocate before the cap is known. */
    for (int ms = 0; !link_ready && ms < 2 * FIRST_ANSWER_MS; ms++) sleep_ns(MILLISECOND);
  } else if (driver.loaded && !driver.complete) {
    dprintf(STDERR_FILENO, "gpuwarden: the gate needs driver 525 or later; pausing instead\n");
  } else {
    if (!atomic_exchange(&watching_forks, true)) pthread_atfork(NULL, NULL, forget_parent);
    connect_first();
  }
  link_ready = true;
  errno = saved_errno;
}

bool link_is_up(void) { return connection >= 0; }

bool link_ask_for_reading(int gpu) {
  uint8_t request = (uint8_t)gpu;
  lock_take(&hanging_up);
  /* With a full socket the agent's next regular reading is the answer. */
  bool asked =
      still_ours() && (send(connection, &request, 1, MSG_NOSIGNAL) == 1 || errno == EAGAIN);
  lock_drop(&hanging_up);
  return asked;
}
