/* The states that the driver's checkpoint calls take a process through. */
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server.h"

static void set_blocked(Client *client, bool is_blocked) {
  client->channel->is_blocked = is_blocked;
  syscall(SYS_futex, &client->channel->is_blocked, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static bool has_work(const Client *client) {
  for (size_t row = 0; row < MAX_STREAMS; row++) {
    if (client->streams[row] && client->streams[row]->length) return true;
  }
  return false;
}

static bool can_move(const Client *client) {
  for (size_t i = 0; i < client->handles.count; i++) {
    if (((const Store *)client->handles.all[i].item)->is_shared) return false;
  }
  return memory_is_private(client);
}

CUresult checkpoint_step(uint64_t pid, CheckpointStep step, uint64_t *state) {
  static const ProcessState needed[] = {[STEP_CHECKPOINT] = PROCESS_LOCKED,
                                        [STEP_RESTORE] = PROCESS_CHECKPOINTED,
                                        [STEP_UNLOCK] = PROCESS_LOCKED};
  Client *client = clients;
  while (client && client->pid != pid) client = client->next;
  if (!client) return CUDA_ERROR_NOT_INITIALIZED;
  *state = client->is_checkpointed ? PROCESS_CHECKPOINTED
           : client->is_locked     ? PROCESS_LOCKED
                                   : PROCESS_RUNNING;
  if (step == STEP_GET_STATE) return CUDA_SUCCESS;
  if (step >= COUNT(needed)) return CUDA_ERROR_INVALID_VALUE;
  if (*state != needed[step]) return CUDA_ERROR_ILLEGAL_STATE;
  switch (step) {
    case STEP_LOCK:
      set_blocked(client, true);
      client->is_locked = !has_work(client);
      return client->is_locked ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    case STEP_CHECKPOINT:
      if (!can_move(client)) return CUDA_ERROR_NOT_SUPPORTED;
      charges_checkpoint(client);
      return CUDA_SUCCESS;
    case STEP_RESTORE:
      return charges_restore(client, true) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    default:
      client->is_locked = false;
      set_blocked(client, false);
      return CUDA_SUCCESS;
  }
}
