/* Whom the shim is for, when `install --host` puts a front before every process's driver. */
#ifndef GPUWARDEN_HOST_H
#define GPUWARDEN_HOST_H

#include <stdbool.h>

/* Whether the loader's cache led here. Otherwise the auditor did, and someone asked for that. */
bool host_led_here(void);

/* NULL for a process that is left alone. */
void *host_open_shim(void);

/* Root's or a daemon's. Until it starts CUDA it is taken for a monitor, and sees the whole card. */
bool host_is_system_account(void);

#endif
