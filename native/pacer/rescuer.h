/* The rescuer: a child of the pacer that undoes its stops if it dies or hangs. It needs neither the
 * agent nor the disk. */
#ifndef GPUWARDEN_RESCUER_H
#define GPUWARDEN_RESCUER_H

#include <stdbool.h>

#include "stops.h"
#include "timing.h"

/* Returns once it is watching, or false with errno. It writes its name over `argv`. */
bool rescuer_start(const struct stops *stops, char **argv);
void rescuer_end(void);

#endif
