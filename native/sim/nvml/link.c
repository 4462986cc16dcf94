/* The library's way to the server.
 *
 * Each call makes its own connection, so one that hangs holds up no other thread. */
#include "link.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANG_POLL_US = 10000 };

static pthread_mutex_t directory_lock = PTHREAD_MUTEX_INITIALIZER;
static char directory[PATH_MAX];
static atomic_int init_count;
static const char handles[MAX_UNITS];

nvmlDevice_t handle_of(int card) { return &handles[card]; }

int card_of(nvmlDevice_t device) {
  uintptr_t index = (uintptr_t)device - (uintptr_t)handles;
  return index < MAX_UNITS ? (int)index : MAX_UNITS;
}

static nvmlReturn_t exchange(Request request, const char *function, Reading *reading) {
  char path[sizeof directory];
  pthread_mutex_lock(&directory_lock);
  strcpy(path, directory);
  pthread_mutex_unlock(&directory_lock);
  snprintf(request.function, sizeof request.function, "%s", function);

  int server = server_connect(path);
  if (server < 0) return NVML_ERROR_DRIVER_NOT_LOADED;
  bool answered;
  while ((answered = server_send(server, &request, NULL, 0, -1) &&
                     server_receive(server, &reading->reply, reading->samples, MAX_PAYLOAD)) &&
         reading->reply.status == STATUS_HANG) {
    usleep(HANG_POLL_US);
  }
  close(server);
  return answered ? (nvmlReturn_t)reading->reply.status : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t submit(const char *function, Request request, Reading *reading) {
  return init_count > 0 ? exchange(request, function, reading) : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t ask(const char *function, RequestKind kind, int card, uint64_t since,
                 Reading *reading) {
  return submit(function, (Request){.kind = kind, .card = card, .value = since}, reading);
}

nvmlReturn_t check(const char *function, int card) {
  Reading reading;
  return ask(function, card == NO_CARD ? READING_CARD_COUNT : READING_PRESENCE, card, 0, &reading);
}

EXPORT nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
  (void)flags;
  /* Read at every init, so that one test process can move from simulator to simulator. */
  const char *chosen = getenv(DIRECTORY_VARIABLE);
  if (!chosen) return NVML_ERROR_DRIVER_NOT_LOADED;
  pthread_mutex_lock(&directory_lock);
  snprintf(directory, sizeof directory, "%s", chosen);
  pthread_mutex_unlock(&directory_lock);

  Reading reading;
  nvmlReturn_t status =
      exchange((Request){.kind = READING_CARD_COUNT, .card = NO_CARD}, "nvmlInit", &reading);
  if (status == NVML_SUCCESS) init_count++;
  return status;
}

EXPORT nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

EXPORT nvmlReturn_t nvmlShutdown(void) {
  nvmlReturn_t status = check("nvmlShutdown", NO_CARD);
  if (status != NVML_SUCCESS && status != NVML_ERROR_DRIVER_NOT_LOADED) return status;
  init_count--;
  return NVML_SUCCESS;
}
