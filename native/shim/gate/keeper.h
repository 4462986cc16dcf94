/* The keeper: a thread that sees to it that no fence stays shut. When the scheduler's heart stops,
 * one keeper of each tenant stands in for it, and holds the tenant to its last share. It never
 * calls the driver, which can be waiting at a fence. */
#ifndef GPUWARDEN_KEEPER_H
#define GPUWARDEN_KEEPER_H

#include <stdbool.h>

/* There must be no fence unless this is true. */
bool keeper_start(void);

/* For the child of a fork. */
void keeper_forget(void);

#endif
