/* The pids that newer drivers give a caller in a PID namespace: that namespace's. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server.h"

static ino_t namespace_of(uint32_t pid) {
  char path[64];
  struct stat info;
  snprintf(path, sizeof path, "/proc/%u/ns/pid", pid);
  return stat(path, &info) ? 0 : info.st_ino;
}

/* Zero for a process of any other namespace. */
static uint32_t pid_in(ino_t space, uint32_t pid) {
  char line[512];
  snprintf(line, sizeof line, "/proc/%u/status", pid);
  FILE *status = namespace_of(pid) == space ? fopen(line, "r") : NULL;
  if (!status) return 0;
  uint32_t found = 0;
  while (fgets(line, sizeof line, status)) {
    if (strncmp(line, "NSpid:", 6) == 0) found = atoi(strrchr(line, '\t'));
  }
  fclose(status);
  return found;
}

#define TRANSLATE(type)                                               \
  do {                                                                \
    type *all = (type *)answer->payload, *kept = all;                 \
    for (size_t i = 0; i < answer->reply.size / sizeof *all; i++) {   \
      if ((all[i].pid = pid_in(space, all[i].pid))) *kept++ = all[i]; \
    }                                                                 \
    answer->reply.size = (kept - all) * sizeof *all;                  \
  } while (0)

void namespaces_translate(const Request *request, uint32_t caller, Answer *answer) {
  const Card *card = card_at(request->card);
  if (!card || !card_faults(card)->gives_namespace_pids || answer->reply.status) return;
  ino_t space = namespace_of(caller);
  if (space == namespace_of(getpid())) return;
  if (request->kind == READING_PROCESSES || request->kind == READING_MPS_CLIENTS) {
    TRANSLATE(ProcessMemory);
  } else if (request->kind == READING_PROCESS_SAMPLES) {
    TRANSLATE(Sample);
    if (!answer->reply.size) answer->reply.status = NVML_ERROR_NOT_FOUND;
  }
}
