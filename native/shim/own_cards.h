/* Keeps a pod on the cards that it was granted, whatever its variables let the runtime hand it.
 *
 * The agent lists their UUIDs in the file `cards` beside the shim. CUDA and NVML then show only
 * those, numbered from 0, as if the others were not there. With no such file nothing changes. */
#ifndef GPUWARDEN_OWN_CARDS_H
#define GPUWARDEN_OWN_CARDS_H

#include "driver.h"

CUresult own_cards_init(unsigned flags);

nvmlReturn_t own_cards_count(nvmlReturn_t result, unsigned *count);
nvmlReturn_t own_cards_handle(int (*by_index)(unsigned, nvmlDevice_t *), unsigned index,
                              nvmlDevice_t *out);
nvmlReturn_t own_cards_index(nvmlReturn_t result, nvmlDevice_t device, unsigned *index);

#endif
