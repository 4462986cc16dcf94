/* What the agent and its scheduler tell each other. gpuwarden/enforce/table.py mirrors it. Both
 * come from one package and start together, so this needs no version. No tenant can reach it. */
#ifndef GPUWARDEN_TABLE_H
#define GPUWARDEN_TABLE_H

#include <stdint.h>

enum { MOST_ROWS = 32768 };

/* Running totals, in nanoseconds. */
struct totals {
  int64_t dense, sparse; /* GPU time before scaling: seen, and estimated from launches */
  int64_t held, yielded; /* waiting at a shut gate: in all, and for a higher priority */
  int64_t open;          /* by right, and not for the sake of a late batch */
  int64_t running;       /* with a batch on the card, shared with others or not */
};

/* Those of the person whose tenant a row is. Each of the group's rows repeats them. */
struct group_terms {
  uint64_t id; /* rows of one domain with the same one are a group; zero for none */
  double reservation, limit, weight;
  int64_t priority, quantum_ns;
};

/* One tenant's gate on one GPU, or its paused processes there. */
struct row {
  uint64_t serial; /* written last; zero if the row is free, and never used twice */
  uint64_t tenant; /* whose gate it is, or zero for paused processes */
  uint64_t gpu;
  uint64_t domain; /* rows with the same one compete: a card, or a MIG instance */
  double reservation, limit, weight;
  int64_t priority, quantum_ns, burst_ns;
  double dense_scale, sparse_scale; /* the PID's corrections to what it is charged */
  double gain;                      /* and to how long paused processes run for each turn */
  double rest; /* for how long the card is left to them after a turn, as a multiple of it */
  struct group_terms group;

  /* The scheduler writes these. They outlast it, and its successor goes on from them. */
  uint64_t counted_for; /* a serial */
  struct totals totals;
  uint64_t is_stuck; /* a batch has been on the card for so long that nobody waits for it */
};

struct table {
  uint64_t rows_used;
  struct row rows[MOST_ROWS];
};

/* From the agent. The first is NEW_TABLE, with the table's descriptor. ADD_TENANT has those of the
 * tenant's counters and bell, and tenants come in rising order. The scheduler sends only a byte, as
 * its heartbeat. */
enum { NEW_TABLE, ROWS_CHANGED, ADD_TENANT, DROP_TENANT };

struct message {
  uint64_t kind, tenant;
};

#endif
