/* The tenants whose counters the scheduler has mapped. */
#ifndef GPUWARDEN_TENANTS_H
#define GPUWARDEN_TENANTS_H

#include "dispatch.h"

struct tenant {
  uint64_t id;
  struct gw_counters *counters;
  int counters_fd, bell;
  uint32_t gates_seen, gates_worked; /* a bit for each GPU: its shims use it, and it has a row */
  int false_rings;
  struct kin kin;
};

/* Bells are added to that epoll set, with their tenants' ids. */
void tenants_start(int epoll_fd);

/* It takes over both descriptors. */
void tenants_add(uint64_t id, int counters_fd, int bell);
struct tenant *tenants_find(uint64_t id);

/* Opens the tenant's gates, and leaves them to its shims. */
void tenants_drop(struct tenant *tenant);
void tenants_drop_all(void);

/* Takes over the gates of one that was just added. */
void tenants_greet(struct tenant *tenant);

void tenants_hear_bell(struct tenant *tenant, bool had_cause);

/* True if its shims have begun to use another gate. */
bool tenants_note_gates(struct tenant *tenant);

/* Shows every shim that the gates are being worked, and opens those that have no row. True if a
 * gate has come into use without a bell. */
bool tenants_beat(void);

bool tenants_is_dead(const void *tenant, int slot);

#endif
