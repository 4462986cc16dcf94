/* Named in LD_AUDIT. When the loader has found a driver's library, it is given a front instead.
 * Named in /etc/ld.so.preload, it only sees to it that it is in LD_AUDIT.
 *
 * A preload that wraps dlsym misses RTLD_DEEPBIND, RTLD_NEXT and other wrappers of dlsym. Fronts in
 * LD_LIBRARY_PATH miss a full path, DT_RPATH and forward-compatibility libraries. An auditor misses
 * none of those, and leaves the choice of the driver to the loader. */
#include <link.h>
#include <linux/limits.h>

#include "bare.h"
#include "inspect.h"
#include "names.h"
#include "restart.h"

#define EXPORT __attribute__((visibility("default")))

static const struct kind {
  const char *name, *front, *real_name, *host_front, *host_real;
} kinds[] = {
#define KIND(name, front, real) {name, front, real, HOST_FRONTS name ".1", HOST_REAL real}
    KIND("libcuda.so", CUDA_FRONT_FILE, REAL_CUDA),
    KIND("libnvidia-ml.so", NVML_FRONT_FILE, REAL_NVML)};
enum { KINDS = sizeof kinds / sizeof *kinds };

/* The loader calls us under its lock. */
static struct library {
  char found[PATH_MAX], real[PATH_MAX], front[PATH_MAX];
  struct link_map *map; /* of the front, while it is loaded */
  char *listed_as;
} libraries[KINDS];
static char shim[PATH_MAX];
static bool is_starting = true;
static size_t thread_bytes;

static const char *front_for(const struct kind *kind, struct library *library, const char *path) {
  /* Under `install --host` the loader has found a front already, and ours takes its place. */
  const char *driver = bare_same_file(path, kind->host_front) ? kind->host_real : path;
  const char *file = bare_last(driver, "/") + 1;
  if (bare_length(path) + sizeof "./" > PATH_MAX || !inspect_can_load(driver)) return path;
  /* A front stands for one driver, so a second is loaded as it is. */
  if (library->map && !bare_same_file(driver, library->real)) return path;
  if (!inspect_can_load(library->front)) return path;
  bare_put(library->found, path);
  /* Spelt as no program would, since a library that is asked for by its listed name skips us. */
  bare_put(bare_put(bare_put_range(library->real, driver, file), "./"), file);
  return library->front;
}

/* Called with the name that was asked for, and then with each path that the loader tries. */
EXPORT char *la_objsearch(const char *name, __attribute__((unused)) uintptr_t *cookie,
                          __attribute__((unused)) unsigned flag) {
  const char *slash = bare_last(name, "/");
  if (bare_equal(name, SHIM_FILE)) return shim;
  for (int i = 0; i < KINDS; i++) {
    if (*libraries[i].real && bare_equal(name, kinds[i].real_name)) return libraries[i].real;
    const char *version = slash ? bare_after(slash + 1, kinds[i].name) : NULL;
    if (version && (!*version || *version == '.')) {
      return (char *)front_for(&kinds[i], &libraries[i], name);
    }
  }
  return (char *)name;
}

/* With any auditor the loader sizes a thread's storage before it has seen the libraries. One that
 * needs much set aside, as jemalloc does, would keep the program from starting. The others get
 * theirs from malloc, so a wrapper of malloc, as profilers have, would call itself for ever. */
static void make_room_for(const struct link_map *map) {
  size_t bytes = bare_last(map->l_name, "/") ? inspect_thread_bytes(map->l_name) : 0;
  if (!bytes) return;
  if (inspect_has_malloc_and_lazy_storage(map)) restart_preloading(shim, true);
  restart_unless_room_for(thread_bytes += bytes);
}

/* The loader lists a front under the path that it found, so a debugger would read the driver's
 * symbols for it, and set breakpoints at their addresses. */
EXPORT unsigned la_objopen(struct link_map *map, Lmid_t space,
                           __attribute__((unused)) uintptr_t *cookie) {
  for (struct library *library = libraries; library < libraries + KINDS; library++) {
    if (library->map || !*library->found) continue;
    if (bare_equal(map->l_name, library->found) || bare_equal(map->l_name, library->front)) {
      library->map = map;
      library->listed_as = map->l_name;
      map->l_name = library->front;
    }
  }
  if (is_starting && space == LM_ID_BASE) make_room_for(map);
  return 0;
}

/* A front goes only if its driver fails to load. The loader then frees the name that it gave. */
EXPORT unsigned la_objclose(uintptr_t *cookie) {
  for (struct library *library = libraries; library < libraries + KINDS; library++) {
    if (library->map == (struct link_map *)*cookie) {
      library->map->l_name = library->listed_as;
      library->map = NULL;
    }
  }
  return 0;
}

/* The first time comes before any of the program's code has run. */
EXPORT void la_activity(__attribute__((unused)) uintptr_t *cookie, unsigned flag) {
  if (flag != LA_ACT_CONSISTENT || !is_starting) return;
  is_starting = false;
  restart_forget_room();
}

static bool is_turned_off(void) {
  return bare_equal(bare_variable(restart_environment, AUDIT_VARIABLE), "off");
}

static bool is_unwanted(void) {
  if (is_turned_off()) return true;
  const char *path = (const char *)restart_auxiliary(AT_EXECFN) ?: "";
  const char *slash = bare_last(path, "/"), *program = slash ? slash + 1 : path;
  /* With any auditor, Valgrind blames its program for two bad frees in glibc, and libc fails an
   * assertion when it is run for its version. Nor could Valgrind's program start again. */
  return bare_after(program, "valgrind") || bare_after(program, "libc.so");
}

/* Version 2 came with glibc 2.35. Before that, any auditor slowed every call between libraries. */
EXPORT unsigned la_version(unsigned version) {
  if (!*shim) return 0;
  if (version < 2 || is_unwanted()) restart_preloading(shim, version >= 2);
  return version < 2 ? version : 2;
}

/* An auditor has a namespace to itself, so only a preload finds these. */
extern const char *gnu_get_libc_version(void) __attribute__((weak));
#pragma weak _r_debug

static void become_auditor(void) {
  const char *minor = bare_after(gnu_get_libc_version(), "2.");
  if (!minor || bare_number(minor) < 35 || !&_r_debug || is_turned_off()) return;
  for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
    if (bare_last(map->l_name, "/" AUDITOR_FILE)) return restart_auditing(map->l_name);
  }
}

/* Linked to run before every other library's. */
__attribute__((constructor)) static void start(__attribute__((unused)) int count,
                                               __attribute__((unused)) char **arguments,
                                               char **environment) {
  const char *list = bare_variable(environment, "LD_AUDIT=");
  const char *file = bare_last(list, AUDITOR_FILE), *path = file;
  restart_environment = environment;
  /* Tools copy what ldd lists, and a front is of no use elsewhere. */
  if (*bare_variable(environment, "LD_TRACE_LOADED_OBJECTS=")) {
    if (file) restart_preloading(NULL, false);
  } else if (file) {
    while (path > list && path[-1] != ':') path--;
    if (file - path > PATH_MAX - NAME_MAX) return;
    bare_put(bare_put_range(shim, path, file), SHIM_FILE);
    for (int i = 0; i < KINDS; i++) {
      bare_put(bare_put_range(libraries[i].front, path, file), kinds[i].front);
    }
  } else if (gnu_get_libc_version) {
    become_auditor();
  }
}
