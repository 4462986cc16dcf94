/* Preloaded into slurmd. A sandbox mounts only cgroup v2, but /proc lists the machine's v1
 * hierarchies too, and Slurm refuses such a mixture. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int open(const char *path, int flags, int mode) {
  if (strcmp(path, "/proc/self/cgroup")) return syscall(SYS_open, path, flags, mode);
  char line[4096];
  FILE *all = fopen(path, "re");
  int kept = memfd_create("cgroup", MFD_CLOEXEC);
  while (fgets(line, sizeof line, all)) {
    if (!strncmp(line, "0::", 3)) dprintf(kept, "%s", line);
  }
  fclose(all);
  lseek(kept, 0, SEEK_SET);
  return kept;
}
