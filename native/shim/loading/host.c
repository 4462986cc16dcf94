#include "host.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* A tenant gains nothing by such a name: without the shim it is paused, and ended over its cap. */
static const char *const LEFT_ALONE[] = {
    /* Display servers */
    "X", "Xorg", "Xwayland", "gnome-shell", "kwin_wayland", "kwin_x11", "sway", "Hyprland",
    "weston",
    /* What serves all jobs */
    "nvidia-cuda-mps-control", "nvidia-cuda-mps-server", "nvidia-container-cli", "nvidia-ctk",
    "nvidia-powerd", "slurmd", "slurmstepd",
    /* Monitors that start CUDA, or that people run */
    "nv-hostengine", "dcgm-exporter", "nvtop", "nvitop", "gpustat", "btop", NULL};

/* As systemd allots them. The last range has its dynamic users, and nobody. */
enum { FIRST_PERSON = 1000, FIRST_DYNAMIC = 61184, LAST_DYNAMIC = 65535 };

bool host_led_here(void) {
  Dl_info self;
  return dladdr(LEFT_ALONE, &self) && strstr(self.dli_fname, "/glibc-hwcaps/");
}

bool host_leaves_alone(void) {
  /* A set-uid program must not obey its caller's variables, nor share pages with its caller. */
  if (getauxval(AT_SECURE)) return true;
  const char *choice = getenv("GPUWARDEN_SHIM");
  if (choice && !strcmp(choice, "off")) return true;
  /* Unlike the first argument, this names a script and not its interpreter. */
  const char *path = (const char *)getauxval(AT_EXECFN);
  for (const char *const *name = LEFT_ALONE; path && *name; name++) {
    if (!strcmp(basename(path), *name)) return true;
  }
  return false;
}

bool host_is_system_account(void) {
  uid_t user = geteuid();
  return user < FIRST_PERSON || (user >= FIRST_DYNAMIC && user <= LAST_DYNAMIC);
}
