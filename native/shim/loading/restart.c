#include "restart.h"

#include <elf.h>
#include <sys/mman.h>

#include "bare.h"
#include "names.h"

#define SELF "/proc/self/exe"
#define ROOM_SETTING "glibc.rtld.optional_static_tls="
/* The loader obeys the last, so the first only marks the setting as ours. */
#define OUR_ROOM ROOM_SETTING "0:" ROOM_SETTING

enum {
  USUAL_ROOM = 512,    /* that setting's default */
  SPARE_ROOM = 256,    /* which the loader adds for each auditor, and we do not use */
  TEXT_SIZE = 8 << 20, /* more than the kernel allows for arguments and variables together */
  MOST_WORDS = 1 << 20,
  CHANGES = 3,
};

struct scratch {
  char text[TEXT_SIZE], changes[CHANGES][TEXT_SIZE / 8];
  char *arguments[MOST_WORDS], *variables[MOST_WORDS];
};

char **restart_environment;

static struct scratch *map_scratch(void) {
  register long flags __asm__("r10") = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  register long fd __asm__("r8") = -1, offset __asm__("r9") = 0;
  long result = SYS_mmap;
  __asm__ volatile("syscall"
                   : "+a"(result)
                   : "D"(0L), "S"(sizeof(struct scratch)), "d"((long)(PROT_READ | PROT_WRITE)),
                     "r"(flags), "r"(fd), "r"(offset)
                   : "rcx", "r11", "memory");
  return result < 0 ? NULL : (struct scratch *)result;
}

unsigned long restart_auxiliary(unsigned long type) {
  char **end = restart_environment;
  while (*end) end++;
  while (!*end) end++; /* Each variable that the loader has dropped leaves another null. */
  for (const Elf64_auxv_t *entry = (void *)end; entry->a_type; entry++) {
    if (entry->a_type == type) return entry->a_un.a_val;
  }
  return 0;
}

static bool is_changed(const struct scratch *scratch, const char *variable) {
  for (int i = 0; i < CHANGES; i++) {
    const char *ours = scratch->changes[i], *theirs = variable;
    while (*ours && *ours != '=' && *ours == *theirs) ours++, theirs++;
    if (*ours == '=' && *theirs == '=') return true;
  }
  return false;
}

/* By the path that it was started by if possible, since that gives a process its name. */
static void execute(char **arguments, char **variables) {
  const char *path = (const char *)restart_auxiliary(AT_EXECFN);
  if (path && restart_auxiliary(AT_BASE)) { /* Else the loader itself was run. */
    if (bare_same_file(path, SELF)) {
      bare_call(SYS_execve, (long)path, (long)arguments, (long)variables);
    }
    /* A script comes after its interpreter, and at most one option. */
    for (int i = 1; i <= 2 && arguments[i] && bare_same_file(arguments[0], SELF); i++) {
      if (bare_equal(arguments[i], path) && !bare_same_file(path, SELF)) {
        bare_call(SYS_execve, (long)path, (long)(arguments + i), (long)variables);
      }
    }
  }
  path = bare_same_file(arguments[0], SELF) ? arguments[0] : SELF;
  bare_call(SYS_execve, (long)path, (long)arguments, (long)variables);
}

/* A change with no value unsets its variable. */
static void restart(struct scratch *scratch) {
  size_t size = bare_read("/proc/self/cmdline", 0, scratch->text, TEXT_SIZE - 1), count = 0;
  for (size_t at = 0; at < size && count < MOST_WORDS; at += bare_length(scratch->text + at) + 1) {
    scratch->arguments[count++] = scratch->text + at;
  }
  char **out = scratch->variables;
  for (char **variable = restart_environment; *variable; variable++) {
    if (!is_changed(scratch, *variable)) *out++ = *variable;
  }
  for (int i = 0; i < CHANGES; i++) {
    const char *sign = bare_last(scratch->changes[i], "=");
    if (sign && sign[1]) *out++ = scratch->changes[i];
  }
  if (count && count < MOST_WORDS) execute(scratch->arguments, scratch->variables);
  bare_call(SYS_munmap, (long)scratch, sizeof *scratch, 0);
}

static char *start_list(char *out, const char *name_and_sign) {
  const char *before = bare_variable(restart_environment, name_and_sign);
  return bare_put(bare_put(bare_put(out, name_and_sign), before), *before ? ":" : "");
}

static char *put_number(char *out, size_t number) {
  if (number >= 10) out = put_number(out, number / 10);
  return bare_put(out, (char[]){(char)('0' + number % 10), '\0'});
}

static size_t room_now(void) {
  const char *at = bare_last(bare_variable(restart_environment, "GLIBC_TUNABLES="), ROOM_SETTING);
  return at ? bare_number(at + sizeof ROOM_SETTING - 1) : USUAL_ROOM;
}

void restart_forget_room(void) {
  const char *list = bare_variable(restart_environment, "GLIBC_TUNABLES=");
  char *ours = (char *)bare_last(list, OUR_ROOM);
  if (ours) ours[ours > list ? -1 : 0] = '\0';
}

void restart_unless_room_for(size_t thread_bytes) {
  struct scratch *scratch;
  if (thread_bytes <= SPARE_ROOM + room_now() || !(scratch = map_scratch())) return;
  restart_forget_room();
  /* With a page more, so that the libraries still to come seldom need another start. */
  put_number(bare_put(start_list(scratch->changes[0], "GLIBC_TUNABLES="), OUR_ROOM),
             room_now() + thread_bytes + 4096);
  restart(scratch);
}

void restart_auditing(const char *auditor) {
  /* The loader would drop the variable from a set-uid program, and we would start it for ever. */
  struct scratch *scratch = restart_auxiliary(AT_SECURE) ? NULL : map_scratch();
  if (!scratch) return;
  bare_put(start_list(scratch->changes[0], "LD_AUDIT="), auditor);
  restart(scratch);
}

void restart_preloading(const char *shim, bool for_good) {
  struct scratch *scratch = map_scratch();
  if (!scratch) return;
  restart_forget_room();
  if (for_good) bare_put(scratch->changes[2], AUDIT_VARIABLE "off");
  char *start = bare_put(scratch->changes[0], "LD_AUDIT="), *out = start;
  for (const char *at = bare_variable(restart_environment, "LD_AUDIT="), *end; *at; at = end) {
    for (end = at + 1; *end && *end != ':';) end++;
    char *next = bare_put_range(out, at + (out == start && *at == ':'), end);
    if (!bare_last(out, AUDITOR_FILE)) out = next;
    *out = '\0';
  }
  scratch->text[bare_read("/etc/ld.so.preload", 0, scratch->text, TEXT_SIZE - 1)] = '\0';
  if (shim && !bare_last(scratch->text, SHIM_FILE)) {
    bare_put(start_list(scratch->changes[1], "LD_PRELOAD="), shim);
  }
  restart(scratch);
}
