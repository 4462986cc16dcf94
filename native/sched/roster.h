/* The rows of the agent's table that are in use, gathered into the cards where they compete. */
#ifndef GPUWARDEN_ROSTER_H
#define GPUWARDEN_ROSTER_H

#include "tenants.h"

void roster_start(struct table *table);

/* Reads the table anew. Call it too when a tenant has come, or has begun to use a gate. */
void roster_read(int64_t now);

/* Must come before the tenant is dropped. */
void roster_forget(const struct tenant *tenant, int64_t now);

/* True if one of the tenant's gates was waiting to be looked at. */
bool roster_wake(const struct tenant *tenant, int64_t now);

/* Catches up with processes that have ended, and with bells that were not heard. */
void roster_beat(int64_t now);

/* Passes over each card that is due. Returns when the next one will be, or INT64_MAX. */
int64_t roster_dispatch(int64_t now);

#endif
