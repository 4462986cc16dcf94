/* What the parts of the simulated libnvidia-ml.so.1 share. */
#ifndef GPUWARDEN_SIM_NVML_LINK_H
#define GPUWARDEN_SIM_NVML_LINK_H

#include "mig.h"
#include "protocol.h"
#include "status.h"

enum { NO_CARD = -1 };

typedef const char *nvmlDevice_t;

typedef struct {
  Reply reply;
  union {
    CardMemory memory;
    Counters counters;
    MigState mig;
    ProcessMemory processes[MAX_PAYLOAD / sizeof(ProcessMemory)];
    Sample samples[MAX_PAYLOAD / sizeof(Sample)];
  };
} Reading;

nvmlDevice_t handle_of(int card);
/* The unit, or MAX_UNITS if it is no handle. */
int card_of(nvmlDevice_t device);
nvmlReturn_t submit(const char *function, Request request, Reading *reading);
nvmlReturn_t ask(const char *function, RequestKind kind, int card, uint64_t since,
                 Reading *reading);
/* For calls that the library can answer by itself, unless a fault is injected. */
nvmlReturn_t check(const char *function, int card);

/* mig_devices.c */
/* Fails for an instance, and for a card that has no MIG. */
nvmlReturn_t read_mig(const char *function, int card, Reading *reading);
/* MAX_UNITS if there is none. */
int find_instance(const char *uuid);

#endif
