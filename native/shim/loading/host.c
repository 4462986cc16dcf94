#include "host.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "names.h"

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

static bool is_left_alone(void) {
  /* A set-uid program must not obey its caller's variables, nor share pages with its caller. */
  if (getauxval(AT_SECURE)) return true;
  const char *choice = getenv("GPUWARDEN_SHIM");
  if (choice && !strcmp(choice, "off")) return true;
  /* Unlike the first argument, this names a script and not its interpreter. */
  const char *path = (const char *)getauxval(AT_EXECFN);
  const char *program = basename(path ?: "");
  for (const char *const *name = LEFT_ALONE; *name; name++) {
    if (!strcmp(program, *name)) return true;
  }
  return !strcmp(program, "nvidia-smi") && host_is_system_account(); /* Even if it starts CUDA. */
}

/* One that is loaded goes first, even of another release, or two would charge each allocation. */
void *host_open_shim(void) {
  if (is_left_alone()) return NULL;
  return dlopen(SHIM_FILE, RTLD_LAZY | RTLD_NOLOAD) ?: dlopen(HOST_SHIM, RTLD_LAZY);
}

bool host_is_system_account(void) {
  uid_t user = geteuid();
  return user < FIRST_PERSON || (user >= FIRST_DYNAMIC && user <= LAST_DYNAMIC);
}
