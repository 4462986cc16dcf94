/* This process's connection to the device server, and the lock that its threads share. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"

/* How overdue the server may be before a query waits for it rather than give a stale answer. */
enum { TOLERATED_LAG_NS = 50000 };
/* How often a spinning thread asks the server. */
enum { SPIN_NS = 500000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t nobody_spins = PTHREAD_COND_INITIALIZER;
static int spinner_count;
static int server = -1;
static Channel *channel;
static uint64_t written;
static bool is_forked_child;

static const struct timespec liveness_interval = {.tv_nsec = 250000000};

static bool server_is_gone(void) {
  struct pollfd connection = {.fd = server};
  return poll(&connection, 1, 0) > 0;
}

static void await_checkpoint_unlock(void) {
  while (channel && channel->is_blocked && !server_is_gone()) {
    syscall(SYS_futex, &channel->is_blocked, FUTEX_WAIT, 1, &liveness_interval);
  }
}

CUresult driver_lock(void) {
  pthread_mutex_lock(&lock);
  await_checkpoint_unlock();
  return channel ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

void driver_unlock(const CUresult *entered) {
  (void)entered;
  pthread_mutex_unlock(&lock);
}

/* As with the real driver, CUDA does not work in a child forked after cuInit. The socket is closed
 * so that the server still sees the parent die. */
static void disown_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  if (is_forked_child) return;
  is_forked_child = true;
  close(server);
  munmap(channel, sizeof *channel);
  channel = NULL;
}

static Channel *share_channel(int *card_count) {
  /* glibc has a wrapper only from 2.27 on. */
  int file = syscall(SYS_memfd_create, "simulated-gpu", MFD_CLOEXEC);
  if (file < 0) return NULL;
  Channel *shared = MAP_FAILED;
  Reply reply;
  if (ftruncate(file, sizeof *shared) == 0 &&
      server_send(server, &(Request){.kind = REQUEST_ATTACH}, NULL, 0, file) &&
      server_receive(server, &reply, NULL, 0)) {
    *card_count = (int)reply.value;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  close(file);
  return shared == MAP_FAILED ? NULL : shared;
}

CUresult link_open(int *card_count) {
  if (is_forked_child) return CUDA_ERROR_NOT_INITIALIZED;
  const char *directory = getenv(DIRECTORY_VARIABLE);
  if (!directory) return CUDA_ERROR_NO_DEVICE;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/" DEVICE_FILE, directory);
  /* Stays open, as /dev/nvidiactl does: the agent looks for it to verify a pid. */
  int device_file = open(path, O_RDONLY | O_CLOEXEC);
  if (device_file < 0) return CUDA_ERROR_NO_DEVICE;
  server = server_connect(directory);
  if (server >= 0 && (channel = share_channel(card_count))) {
    pthread_atfork(NULL, NULL, disown_in_child);
    return CUDA_SUCCESS;
  }
  if (server >= 0) close(server);
  close(device_file);
  return CUDA_ERROR_NO_DEVICE;
}

int link_socket(void) { return server; }

CUresult link_call(Request request, uint64_t *value) {
  await_checkpoint_unlock(); /* A call may have been waiting for work when the lock came. */
  Reply reply;
  if (!server_send(server, &request, NULL, 0, -1) || !server_receive(server, &reply, NULL, 0)) {
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
  }
  if (value && reply.status == CUDA_SUCCESS) *value = reply.value;
  return reply.status;
}

CUresult link_hand_over(Request request, int descriptor, Imported *answer) {
  Reply reply;
  bool answered = server_send(server, &request, NULL, 0, descriptor) &&
                  server_receive(server, &reply, answer, answer ? sizeof *answer : 0);
  return answered ? reply.status : CUDA_ERROR_DEVICE_UNAVAILABLE;
}

CUresult link_transfer(Request request, const void *sent, void *received, size_t size) {
  Reply reply;
  request.size = size;
  bool answered = server_send(server, &request, sent, sent ? size : 0, -1) &&
                  server_receive(server, &reply, received, received ? size : 0);
  return answered ? reply.status : CUDA_ERROR_DEVICE_UNAVAILABLE;
}

CUresult link_catch_up(void) { return link_call((Request){.kind = REQUEST_CATCH_UP}, NULL); }

CUresult link_write(Op op) {
  if (written - channel->read == RING_LENGTH) {
    link_publish(false);
    TRY(link_catch_up());
  }
  channel->ring[written++ % RING_LENGTH] = op;
  return CUDA_SUCCESS;
}

void link_publish(bool ring_doorbell) {
  channel->written = written;
  if (!ring_doorbell) return;
  channel->current_until_ns = monotonic_ns();
  server_send(server, &(Request){.kind = REQUEST_DOORBELL}, NULL, 0, -1);
}

bool link_has_reached(Position position) {
  return channel->streams[position.row].completed >= position.count;
}

CUresult link_query(Position position) {
  if (link_has_reached(position)) return CUDA_SUCCESS;
  if (monotonic_ns() - TOLERATED_LAG_NS > channel->current_until_ns) TRY(link_catch_up());
  return link_has_reached(position) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult sleep_until_reached(Position position) {
  StreamProgress *progress = &channel->streams[position.row];
  for (;;) {
    uint32_t wakeups = progress->wakeups;
    uint64_t wake_at = progress->wake_at;
    while ((!wake_at || wake_at > position.count) &&
           !atomic_compare_exchange_weak(&progress->wake_at, &wake_at, position.count)) {
    }
    if (link_has_reached(position)) return CUDA_SUCCESS;
    if (syscall(SYS_futex, &progress->wakeups, FUTEX_WAIT, wakeups, &liveness_interval) != 0 &&
        errno != EAGAIN && server_is_gone()) {
      return CUDA_ERROR_DEVICE_UNAVAILABLE;
    }
    if (link_has_reached(position)) return CUDA_SUCCESS;
  }
}

static CUresult spin_until_reached(Position position) {
  while (!link_has_reached(position)) {
    pthread_mutex_unlock(&lock);
    uint64_t until_ns = monotonic_ns() + SPIN_NS;
    while (!link_has_reached(position) && monotonic_ns() < until_ns) continue;
    pthread_mutex_lock(&lock);
    if (!link_has_reached(position)) TRY(link_catch_up());
  }
  return CUDA_SUCCESS;
}

CUresult link_wait(Position position) {
  if (link_has_reached(position)) return CUDA_SUCCESS;
  if (context_top() && context_top()->spins) return spin_until_reached(position);
  pthread_mutex_unlock(&lock);
  CUresult result = sleep_until_reached(position);
  pthread_mutex_lock(&lock);
  return result;
}

CUresult link_spin(Position position) {
  if (link_has_reached(position)) return CUDA_SUCCESS;
  TRY(link_catch_up());
  spinner_count++;
  CUresult result = spin_until_reached(position);
  if (--spinner_count == 0) pthread_cond_broadcast(&nobody_spins);
  return result;
}

void link_await_spinners(void) {
  while (spinner_count) pthread_cond_wait(&nobody_spins, &lock);
}

CUresult link_check_health(uint64_t context_id) {
  return channel->faulted_context == context_id ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

bool link_has_word_operations(int unit) {
  return !(channel->cards_without_word_operations >> parent_of(unit) & 1);
}

bool link_has_contents(int unit) { return channel->cards_with_contents >> parent_of(unit) & 1; }

EventStamp *link_stamp(size_t event) { return &channel->events[event]; }
