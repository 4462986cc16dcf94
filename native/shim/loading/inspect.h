/* What the auditor needs to know of a library. */
#ifndef GPUWARDEN_INSPECT_H
#define GPUWARDEN_INSPECT_H

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

/* Not if the loader would pass the file over, as a 32-bit one. */
bool inspect_can_load(const char *path);

/* The most that it can take of each thread's storage. */
size_t inspect_thread_bytes(const char *path);

/* Whether it has a malloc, and has not asked for its thread storage to be set aside. */
bool inspect_has_malloc_and_lazy_storage(const struct link_map *map);

#endif
