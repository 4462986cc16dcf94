/* Usage: start_cost cuda|idle SECONDS REPORT_FILE. On a line of stdin, starts copies of itself with
 * and without LD_AUDIT, and times each from its exec to its main, or to the return of cuInit. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>

#include "channel.h"

enum { MOST_ROUNDS = 200 };

struct arrival {
  int64_t at;
  bool has_shim;
};

static bool has_mapped(const char *library) {
  char line[4096];
  bool found = false;
  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps) fail("cannot read its own maps");
  while (fgets(line, sizeof line, maps)) found |= strstr(line, library) != NULL;
  fclose(maps);
  return found;
}

static int be_child(const char *kind) {
  if (!strcmp(kind, "cuda")) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) fail("%s", dlerror());
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int status = init(0);
    if (status) fail("cuInit failed with CUDA error %d", status);
  }
  struct arrival arrival = {.at = now_ns()};
  arrival.has_shim = has_mapped(strcmp(kind, "cuda") ? "gpuwarden-audit" : "gpuwarden-shim");
  return write(STDOUT_FILENO, &arrival, sizeof arrival) != sizeof arrival;
}

/* Clears `as_meant` if the child had the shim when it should not, or the other way round. */
static double time_child(char *kind, const char *auditor, bool *as_meant) {
  char *arguments[] = {"start_cost", kind, NULL};
  posix_spawn_file_actions_t actions;
  struct arrival arrival;
  int ends[2];
  pid_t child;
  if (pipe(ends) || (auditor ? setenv("LD_AUDIT", auditor, 1) : unsetenv("LD_AUDIT"))) {
    fail("cannot prepare a child");
  }
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  int64_t began = now_ns();
  if (posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ)) {
    fail("cannot start a child");
  }
  close(ends[1]);
  if (read(ends[0], &arrival, sizeof arrival) != sizeof arrival) fail("a child did not arrive");
  waitpid(child, NULL, 0);
  close(ends[0]);
  posix_spawn_file_actions_destroy(&actions);
  if (arrival.has_shim != (auditor != NULL)) *as_meant = false;
  return (double)(arrival.at - began);
}

int main(int argc, char **argv) {
  static double shim_ns[MOST_ROUNDS], bare_ns[MOST_ROUNDS];
  if (argc == 2) return be_child(argv[1]);
  if (argc != 4) fail("usage: start_cost cuda|idle SECONDS REPORT_FILE");
  if (!getenv("LD_AUDIT")) fail("LD_AUDIT is not set");
  char *kind = argv[1], *auditor = strdup(getenv("LD_AUDIT"));
  greet(argv[3]);
  if (!receive()) return 0;

  bool as_meant = true;
  int rounds = 0;
  int64_t end = now_ns() + (int64_t)(atof(argv[2]) * 1e9);
  for (; rounds < MOST_ROUNDS && now_ns() < end; rounds++) {
    if (rounds % 2) shim_ns[rounds] = time_child(kind, auditor, &as_meant);
    bare_ns[rounds] = time_child(kind, NULL, &as_meant);
    if (!(rounds % 2)) shim_ns[rounds] = time_child(kind, auditor, &as_meant);
  }
  begin_report("timed");
  report_series("shim_ns", shim_ns, rounds);
  report_series("bare_ns", bare_ns, rounds);
  report_number("routes_differ", as_meant);
  end_report();
  free(auditor);
  return 0;
}
