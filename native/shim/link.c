#include "link.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "context.h"
#include "driver.h"
#include "timing.h"

enum { FIRST_ANSWER_MS = 1000, FOREVER = -1 };
#define RETRY_INTERVAL (200 * MILLISECOND)

const struct pages *_Atomic link_pages;
atomic_bool link_started;

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static _Atomic int connection = -1;
static _Atomic ino_t connection_inode;

/* A program may close every descriptor and reuse our number for a file of its own. */
static bool still_ours(void) {
  struct stat info;
  return fstat(connection, &info) == 0 && S_ISSOCK(info.st_mode) && info.st_ino == connection_inode;
}

static void hang_up(void) {
  if (still_ours()) close(connection);
  connection = -1;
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

static void *map_page(int fd, size_t size, int protection) {
  struct stat info;
  if (fstat(fd, &info) || (size_t)info.st_size < size) return NULL;
  void *page = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
  return page == MAP_FAILED ? NULL : page;
}

static bool adopt_pages(int limits_fd, int ledger_fd) {
  void *limits = map_page(limits_fd, sizeof(struct gw_limits), PROT_READ);
  void *ledger = map_page(ledger_fd, sizeof(struct gw_ledger), PROT_READ | PROT_WRITE);
  struct pages *pages = limits && ledger ? malloc(sizeof *pages) : NULL;
  if (!pages) {
    if (limits) munmap(limits, sizeof(struct gw_limits));
    if (ledger) munmap(ledger, sizeof(struct gw_ledger));
    return false;
  }
  *pages = (struct pages){limits, ledger};
  link_pages = pages; /* The old ones are left mapped: a launch may be reading them. */
  return true;
}

static bool receive_welcome(void) {
  struct gw_welcome welcome = {0};
  int fds[2];
  union {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof fds)];
  } control;
  struct msghdr message = {.msg_iov = &(struct iovec){&welcome, sizeof welcome},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
  if (!still_ours() || recvmsg(connection, &message, MSG_CMSG_CLOEXEC) <= 0) return false;
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  if (!rights || rights->cmsg_type != SCM_RIGHTS) return false;
  size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
  memcpy(fds, CMSG_DATA(rights), count * sizeof(int));
  bool adopted = count == 2 && welcome.magic == GW_MAGIC &&
                 welcome.version == GW_CONTRACT_VERSION && adopt_pages(fds[0], fds[1]);
  for (size_t i = 0; i < count; i++) close(fds[i]);
  return adopted;
}

static void listen_for_agent(int timeout_ms) {
  struct pollfd watch = {.fd = connection, .events = POLLIN};
  if (poll(&watch, 1, timeout_ms) > 0 && !receive_welcome()) hang_up();
}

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

static void start_thread(void) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all); /* The program's signals belong to its own threads. */
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (pthread_create(&thread, NULL, stay_connected, NULL) == 0) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void forget_parent(void) {
  hang_up();
  context_forget_all();
  link_started = false;
}

static void connect_first(void) {
  const char *directory = getenv("GPUWARDEN_DIR");
  if (!directory || !*directory) directory = GW_DEFAULT_DIR;
  snprintf(address.sun_path, sizeof address.sun_path, "%s/" GW_SOCKET_NAME, directory);
  if (dial()) listen_for_agent(FIRST_ANSWER_MS);
  if (!link_pages) {
    dprintf(STDERR_FILENO, "gpuwarden: no agent answers at %s; limits apply once one does\n",
            address.sun_path);
  }
  start_thread();
}

void link_start(void) {
  static atomic_bool watching_forks;
  if (atomic_exchange(&link_started, true)) return;
  int saved_errno = errno;
  if (driver.can_gate) {
    if (!atomic_exchange(&watching_forks, true)) pthread_atfork(NULL, NULL, forget_parent);
    connect_first();
  } else {
    dprintf(STDERR_FILENO, "gpuwarden: the gate needs driver 525 or later; pausing instead\n");
  }
  errno = saved_errno;
}
