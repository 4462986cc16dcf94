/* Starts the process again with other variables, which the loader reads only once. Only for use
 * before any of its own code has run. Each returns if there is no need, or no way. */
#ifndef GPUWARDEN_RESTART_H
#define GPUWARDEN_RESTART_H

#include <stddef.h>

extern char **restart_environment;

void restart_unless_room_for(size_t thread_bytes);

void restart_auditing(const char *auditor);

/* With the shim as a preload, and no auditor. */
void restart_preloading(const char *shim);

#endif
