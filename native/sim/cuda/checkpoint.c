/* Checkpointing a process. Each step has a connection of its own and takes no lock, so that it
 * works in a process that is itself locked. */
#include <stdlib.h>
#include <unistd.h>

#include "driver.h"

enum { POLL_US = 2000, HUNG_POLL_US = 100000 };

static CUresult take(CheckpointStep step, int pid, int *state) {
  const char *directory = getenv(DIRECTORY_VARIABLE);
  if (link_socket() < 0 || !directory) return CUDA_ERROR_NOT_INITIALIZED;
  if (pid <= 0) return CUDA_ERROR_INVALID_VALUE;
  int server = server_connect(directory);
  if (server < 0) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  Request request = {.kind = REQUEST_CHECKPOINT, .address = pid, .value = step};
  Reply reply;
  bool answered =
      server_send(server, &request, NULL, 0, -1) && server_receive(server, &reply, NULL, 0);
  close(server);
  if (!answered) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  if (state && reply.status == CUDA_SUCCESS) *state = (int)reply.value;
  return reply.status;
}

CUresult cuCheckpointProcessGetState(int pid, int *state) {
  return state ? take(STEP_GET_STATE, pid, state) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCheckpointProcessLock(int pid, LockArguments *arguments) {
  uint64_t timeout_ms = arguments ? arguments->timeout_ms : 0;
  uint64_t until_ns = timeout_ms ? monotonic_ns() + timeout_ms * 1000000 : NEVER;
  for (;; usleep(POLL_US)) {
    CUresult result = take(STEP_LOCK, pid, NULL);
    if (result != CUDA_ERROR_NOT_READY) return result;
    if (monotonic_ns() < until_ns) continue;
    TRY(take(STEP_GIVE_UP, pid, NULL));
    return result;
  }
}

CUresult cuCheckpointProcessCheckpoint(int pid, void *arguments) {
  (void)arguments;
  return take(STEP_CHECKPOINT, pid, NULL);
}

CUresult cuCheckpointProcessRestore(int pid, void *arguments) {
  (void)arguments;
  CUresult result = take(STEP_RESTORE, pid, NULL);
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  /* With no room the call hangs for as long as that process lives, even if room is made. */
  for (;; usleep(HUNG_POLL_US)) TRY(take(STEP_GET_STATE, pid, NULL));
}

CUresult cuCheckpointProcessUnlock(int pid, void *arguments) {
  (void)arguments;
  return take(STEP_UNLOCK, pid, NULL);
}
