#include "protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

uint64_t monotonic_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* A function of the index alone, so that stored limits find their card after a restart. */
void card_uuid(int card, unsigned char bytes[16]) {
  uint32_t state = (uint32_t)(card + 1) * 2654435761u;
  for (int i = 0; i < 16; i++) {
    state = state * 1664525 + 1013904223;
    bytes[i] = (unsigned char)(state >> 24);
  }
}

void uuid_text(const char *prefix, const unsigned char bytes[16], char text[UUID_TEXT_SIZE]) {
  text = stpcpy(text, prefix);
  for (int i = 0; i < 16; i++) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) *text++ = '-';
    text += sprintf(text, "%02x", bytes[i]);
  }
}

void card_uuid_text(int card, char text[UUID_TEXT_SIZE]) {
  unsigned char bytes[16];
  card_uuid(card, bytes);
  uuid_text("GPU", bytes, text);
}

int server_connect(const char *directory) {
  /* Through a descriptor, because a socket's path may have only 107 bytes. */
  int folder = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return -1;
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" DRIVER_SOCKET, folder);
  int server = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  while (server >= 0 && connect(server, (struct sockaddr *)&address, sizeof address) != 0) {
    if (errno == EINTR) continue;
    close(server);
    server = -1;
  }
  close(folder);
  return server;
}

bool server_send(int server, const Request *request, const void *payload, size_t size,
                 int descriptor) {
  struct iovec parts[] = {{(void *)request, sizeof *request}, {(void *)payload, size}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
  if (descriptor >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof descriptor);
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }
  while (TEMP_FAILURE_RETRY(sendmsg(server, &message, MSG_NOSIGNAL)) < 0) {
    /* The user's other processes can use up its descriptors in flight. A real driver needs none. */
    if (errno != ETOOMANYREFS) return false;
    usleep(10000);
  }
  return true;
}

bool server_receive(int server, Reply *reply, void *payload, size_t capacity) {
  struct iovec parts[] = {{reply, sizeof *reply}, {payload, capacity}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
  return TEMP_FAILURE_RETRY(recvmsg(server, &message, 0)) >= (ssize_t)sizeof *reply;
}
