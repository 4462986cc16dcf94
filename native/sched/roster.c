#include "roster.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "groups.h"
#include "turns.h"

struct member {
  struct contender contender; /* first, so that the policy's pointers are ours too */
  struct row *row;
  uint64_t serial, domain, group_id;
  uint32_t gpu_bit;
  struct tenant *tenant; /* NULL for paused processes */
  struct kin no_kin;
  struct domain *home;
};

struct domain {
  struct card card;
  int64_t due;
};

/* A wake-up costs more than a pass, so cards that are nearly due share one. */
#define EARLY (300 * MICROSECOND)

static struct table *table;
static struct kin node;
static struct member *by_row[MOST_ROWS];
static struct entity *by_domain[MOST_ROWS];
static struct entity *with_groups[2 * MOST_ROWS]; /* the same, with each domain's groups after it */
static struct domain domains[MOST_ROWS];
static int rows_read, member_count, domain_count;

#define MEMBER(index) ((struct member *)by_domain[index])

void roster_start(struct table *agents) { table = agents; }

/* A gate costs nothing until a shim uses it. Most tenants have rows for cards that they never do.
 */
static struct member *admit(struct row *row, uint64_t serial, int64_t now) {
  uint64_t gpu = row->gpu % GW_MAX_GPUS, id = row->tenant;
  struct tenant *tenant = id ? tenants_find(id) : NULL;
  if (id && !(tenant && tenant->gates_seen >> gpu & 1)) return NULL;
  struct member *m = calloc(1, sizeof *m);
  if (!m) return NULL;
  m->row = row, m->serial = serial, m->tenant = tenant, m->gpu_bit = UINT32_C(1) << gpu;
  m->contender.gate = tenant ? &tenant->counters->gates[gpu] : NULL;
  m->contender.kin = tenant ? &tenant->kin : &m->no_kin;
  m->contender.node = &node;
  m->contender.looked_at = now;
  if (row->counted_for == serial) m->contender.totals = row->totals;
  if (tenant) tenant->gates_worked |= m->gpu_bit;
  return m;
}

static struct group *group_of(const struct member *m) {
  return (struct group *)m->contender.entity.group;
}

static void set_group(struct member *m, uint64_t id, int64_t now) {
  if (group_of(m)) groups_leave(group_of(m), now);
  m->contender.entity.group = id ? (struct entity *)groups_join(m->domain, id, now) : NULL;
  m->group_id = group_of(m) ? id : 0;
}

static void dismiss(int index, int64_t now) {
  struct member *m = by_row[index];
  set_group(m, 0, now);
  if (m->tenant) {
    m->tenant->gates_worked &= ~m->gpu_bit;
    dispatch_leave_open(m->contender.gate);
  }
  free(m);
  by_row[index] = NULL;
}

static void copy_group_terms(struct group *group, const struct row *row) {
  group->entity.reservation = row->group.reservation;
  group->entity.limit = row->group.limit;
  group->entity.weight = row->group.weight;
  group->entity.priority = (int)row->group.priority;
  group->entity.burst = row->burst_ns;
  group->quantum = row->group.quantum_ns;
}

/* True if it has moved to another domain or group. */
static bool copy_terms(struct member *m, int64_t now) {
  struct row row = *m->row;
  struct contender *c = &m->contender;
  c->entity.reservation = row.reservation;
  c->entity.limit = row.limit;
  c->entity.weight = row.weight;
  c->entity.priority = (int)row.priority;
  c->entity.burst = row.burst_ns;
  c->quantum = row.quantum_ns;
  c->dense_scale = row.dense_scale;
  c->sparse_scale = row.sparse_scale;
  c->rest = row.rest;
  bool moved = m->domain != row.domain || m->group_id != row.group.id;
  if (moved) {
    c->entity.holds = false;
    m->domain = row.domain;
    set_group(m, row.group.id, now);
  }
  if (group_of(m)) copy_group_terms(group_of(m), &row);
  return moved;
}

static int compare_domains(const void *a, const void *b) {
  const struct member *x = *(struct member *const *)a, *y = *(struct member *const *)b;
  if (x->domain != y->domain) return x->domain > y->domain ? 1 : -1;
  return x->serial > y->serial ? 1 : -1;
}

static void regroup(int64_t now) {
  member_count = domain_count = 0;
  for (int i = 0; i < rows_read; i++) {
    if (by_row[i]) by_domain[member_count++] = &by_row[i]->contender.entity;
  }
  qsort(by_domain, (size_t)member_count, sizeof *by_domain, compare_domains);
  struct entity **next = with_groups;
  for (int i = 0; i < member_count; i++) {
    struct member *m = MEMBER(i);
    if (!i || m->domain != MEMBER(i - 1)->domain) {
      struct card card = {.contenders = next, .stepped_at = now, .seed = (unsigned)now};
      domains[domain_count++] = (struct domain){card, now};
    }
    m->home = &domains[domain_count - 1];
    struct card *card = &m->home->card;
    *next++ = by_domain[i];
    card->count++;
    card->anyone_awake |= !m->contender.asleep;
    card->stepped_at = min_ns(card->stepped_at, m->contender.looked_at);
    if (i + 1 == member_count || m->domain != MEMBER(i + 1)->domain) {
      next += card->group_count = groups_list(m->domain, next);
    }
  }
}

void roster_read(int64_t now) {
  bool changed = false;
  rows_read = (int)clamp_ns((int64_t)table->rows_used, rows_read, MOST_ROWS);
  for (int i = 0; i < rows_read; i++) {
    uint64_t serial = __atomic_load_n(&table->rows[i].serial, __ATOMIC_ACQUIRE);
    if (by_row[i] && by_row[i]->serial != serial) {
      dismiss(i, now);
      changed = true;
    }
    if (!by_row[i] && serial) changed |= (by_row[i] = admit(&table->rows[i], serial, now)) != NULL;
    if (by_row[i]) changed |= copy_terms(by_row[i], now);
  }
  if (changed) regroup(now);
  for (int i = 0; i < domain_count; i++) domains[i].due = now;
}

void roster_forget(const struct tenant *tenant, int64_t now) {
  for (int i = 0; i < rows_read; i++) {
    if (by_row[i] && by_row[i]->tenant == tenant) dismiss(i, now);
  }
  regroup(now);
}

bool roster_wake(const struct tenant *tenant, int64_t now) {
  bool woken = false;
  for (int i = 0; i < member_count; i++) {
    struct member *m = MEMBER(i);
    if (m->tenant != tenant || !dispatch_wake(&m->contender, now)) continue;
    m->home->due = now;
    woken = true;
  }
  return woken;
}

void roster_beat(int64_t now) {
  for (int i = 0; i < member_count; i++) {
    struct member *m = MEMBER(i);
    dispatch_drop_dead(&m->contender, tenants_is_dead, m->tenant, now);
    dispatch_wake(&m->contender, now);
    m->home->due = now;
  }
}

static void report(struct member *m) {
  struct contender *c = &m->contender;
  struct row *row = m->row;
  if (row->serial != m->serial) return;
  row->totals = c->totals;
  row->is_stuck = dispatch_is_stuck(c);
  __atomic_store_n(&row->counted_for, m->serial, __ATOMIC_RELEASE);
  if (!c->given) return;
  struct turn turn = {m->serial, (int64_t)((double)c->given * row->gain)};
  send(TURNS_SOCKET, &turn, sizeof turn, MSG_DONTWAIT | MSG_NOSIGNAL);
  c->given = 0;
}

int64_t roster_dispatch(int64_t now) {
  int64_t due = INT64_MAX;
  for (struct domain *domain = domains; domain < domains + domain_count; domain++) {
    struct card *card = &domain->card;
    if (domain->due <= now + min_ns(EARLY, now - card->stepped_at)) {
      domain->due = dispatch(card, now);
      for (int i = 0; i < card->count; i++) report((struct member *)card->contenders[i]);
    }
    due = min_ns(due, domain->due);
  }
  return due;
}
