#include "tenants.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "futex.h"

/* A bell that rings more often with no cause is not heard until the next heartbeat. */
enum { MOST_FALSE_RINGS = 64 };

static struct tenant **tenants; /* in order of id */
static size_t count;
static int bells;

void tenants_start(int epoll_fd) { bells = epoll_fd; }

static void listen_to(const struct tenant *tenant) {
  struct epoll_event event = {.events = EPOLLIN, .data.u64 = tenant->id};
  epoll_ctl(bells, EPOLL_CTL_ADD, tenant->bell, &event);
}

/* If this fails the tenant gets no heartbeat, so its shims keep to its share by themselves. */
void tenants_add(uint64_t id, int counters_fd, int bell) {
  struct tenant **more = realloc(tenants, (count + 1) * sizeof *tenants);
  if (more) tenants = more;
  struct tenant *tenant = more && counters_fd >= 0 && bell >= 0 ? malloc(sizeof *tenant) : NULL;
  void *counters = MAP_FAILED;
  if (tenant) {
    counters =
        mmap(NULL, sizeof *tenant->counters, PROT_READ | PROT_WRITE, MAP_SHARED, counters_fd, 0);
  }
  if (counters == MAP_FAILED) {
    free(tenant);
    close(counters_fd);
    close(bell);
    return;
  }
  *tenant =
      (struct tenant){.id = id, .counters = counters, .counters_fd = counters_fd, .bell = bell};
  tenants[count++] = tenant;
  listen_to(tenant);
}

static int compare(const void *id, const void *entry) {
  uint64_t a = *(const uint64_t *)id, b = (*(struct tenant *const *)entry)->id;
  return (a > b) - (a < b);
}

static struct tenant **place_of(uint64_t id) {
  return count ? bsearch(&id, tenants, count, sizeof *tenants, compare) : NULL;
}

struct tenant *tenants_find(uint64_t id) {
  struct tenant **place = place_of(id);
  return place ? *place : NULL;
}

static void open_gates(struct tenant *tenant, uint32_t which) {
  for (int gpu = 0; gpu < GW_MAX_GPUS; gpu++) {
    if (which >> gpu & 1) dispatch_leave_open(&tenant->counters->gates[gpu]);
  }
}

void tenants_drop(struct tenant *tenant) {
  open_gates(tenant, tenant->gates_seen);
  tenant->counters->beat = GW_NOBODY_SCHEDULES;
  tenant->counters->rings++;
  futex_wake(&tenant->counters->rings);
  epoll_ctl(bells, EPOLL_CTL_DEL, tenant->bell, NULL);
  munmap(tenant->counters, sizeof *tenant->counters);
  close(tenant->counters_fd);
  close(tenant->bell);
  struct tenant **place = place_of(tenant->id);
  memmove(place, place + 1, (size_t)(tenants + --count - place) * sizeof *tenants);
  free(tenant);
}

void tenants_drop_all(void) {
  while (count) tenants_drop(tenants[count - 1]);
}

void tenants_hear_bell(struct tenant *tenant, bool had_cause) {
  recv(tenant->bell, &(char){0}, 1, MSG_DONTWAIT);
  if (!had_cause && ++tenant->false_rings == MOST_FALSE_RINGS) {
    epoll_ctl(bells, EPOLL_CTL_DEL, tenant->bell, NULL);
  }
}

bool tenants_note_gates(struct tenant *tenant) {
  uint32_t before = tenant->gates_seen;
  tenant->gates_seen |= tenant->counters->gates_used;
  return tenant->gates_seen != before;
}

/* Even, unlike a stand-in's, and never the same twice. */
static void show_life(struct tenant *tenant) { tenant->counters->beat = (uint64_t)now_ns() << 1; }

void tenants_greet(struct tenant *tenant) {
  show_life(tenant);
  tenants_note_gates(tenant);
}

static void beat(struct tenant *tenant) {
  show_life(tenant);
  open_gates(tenant, tenant->gates_seen & ~tenant->gates_worked);
  if (tenant->false_rings >= MOST_FALSE_RINGS) listen_to(tenant);
  tenant->false_rings = 0;
}

bool tenants_beat(void) {
  bool more_gates = false;
  for (size_t i = 0; i < count; i++) {
    more_gates |= tenants_note_gates(tenants[i]);
    beat(tenants[i]);
  }
  return more_gates;
}

bool tenants_is_dead(const void *tenant, int slot) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
  return !fcntl(((const struct tenant *)tenant)->counters_fd, F_GETLK, &lock) &&
         lock.l_type == F_UNLCK;
}
