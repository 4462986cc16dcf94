/* Starts the process again with other variables, which the loader reads only once. Only for use
 * before any of its own code has run. Each returns if there is no need, or no way. */
#ifndef GPUWARDEN_RESTART_H
#define GPUWARDEN_RESTART_H

#include <stdbool.h>
#include <stddef.h>

extern char **restart_environment;

/* When it is "off", the shim is a preload and there is no auditor. */
#define AUDIT_VARIABLE "GPUWARDEN_AUDIT="

/* As getauxval. */
unsigned long restart_auxiliary(unsigned long type);

void restart_unless_room_for(size_t thread_bytes);

/* Keeps that room from children. It comes out of each thread's stack, which may be too small. */
void restart_forget_room(void);

void restart_auditing(const char *auditor);

/* With no auditor, and `shim`, if any, as a preload. If `for_good`, children get none either. */
void restart_preloading(const char *shim, bool for_good);

#endif
