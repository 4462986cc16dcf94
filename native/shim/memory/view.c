#include "view.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "link.h"

bool view_uuid(nvmlDevice_t device, CUuuid *uuid) {
  static const char hex[] = "0123456789abcdef";
  char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  if (DRIVER_TRY(nvmlDeviceGetUUID, device, text, sizeof text) || strncmp(text, "GPU-", 4))
    return false;
  *uuid = (CUuuid){0};
  size_t digits = 0;
  for (const char *at = text + 4; *at && digits < 2 * sizeof *uuid; at++) {
    const char *digit = strchr(hex, *at);
    if (!digit) continue;
    unsigned char *byte = &uuid->bytes[digits++ / 2];
    *byte = (unsigned char)(*byte << 4 | (digit - hex));
  }
  return digits == 2 * sizeof *uuid;
}

bool view_open(nvmlDevice_t device, struct view *view) {
  CUuuid uuid;
  struct stat own;
  if (!link_limits() || !link_is_up() || !view_uuid(device, &uuid)) return false;
  const struct pages *pages = link_pages;
  int gpu = pages_find_gpu(pages, &uuid);
  if (gpu < 0 || !pages->limits->gpus[gpu].sliced || stat("/proc/self/ns/pid", &own)) return false;
  *view = (struct view){pages->limits, pages->limits->gpus[gpu].usage, own.st_ino};
  return true;
}

enum numbering { BY_HOST, BY_NAMESPACE };

/* Zero if the listed pid is not one of the tenant's, or is one that this namespace cannot see. */
static unsigned own_pid(const struct view *view, unsigned listed, enum numbering numbering) {
  uint64_t used = view->limits->members_used;
  for (uint64_t at = 0; at < used && at < GW_MEMBERS; at++) {
    const struct gw_member *member = &view->limits->members[at];
    unsigned host_pid = member->host_pid, pid = member->pid;
    if (!host_pid || listed != (numbering == BY_HOST ? host_pid : pid)) continue;
    if (member->pid_namespace == view->pid_namespace && member->host_pid == host_pid) return pid;
  }
  return 0;
}

/* Newer drivers give the pids of the caller's namespace, and older ones those of the host. */
static enum numbering numbering_of(const struct view *view, const struct entries *entries) {
  int lead = 0;
  for (unsigned index = 0; index < entries->count; index++) {
    lead += own_pid(view, *pid_of(entries, index), BY_NAMESPACE) != 0;
    lead -= own_pid(view, *pid_of(entries, index), BY_HOST) != 0;
  }
  return lead > 0 ? BY_NAMESPACE : BY_HOST;
}

void view_keep_own(const struct view *view, struct entries *entries) {
  enum numbering numbering = numbering_of(view, entries);
  char *first = entries->first;
  unsigned kept = 0;
  for (unsigned index = 0; index < entries->count; index++) {
    unsigned pid = own_pid(view, *pid_of(entries, index), numbering);
    if (!pid) continue;
    memmove(first + kept * entries->size, first + index * entries->size, entries->size);
    *pid_of(entries, kept++) = pid;
  }
  entries->count = kept;
}

int view_driver_branch(void) {
  char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];
  return DRIVER_TRY(nvmlSystemGetDriverVersion, version, sizeof version) ? 0 : atoi(version);
}
