/* What the auditor needs of a C library. A real one would be loaded again into every process. */
#ifndef GPUWARDEN_BARE_H
#define GPUWARDEN_BARE_H

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Negative if it fails. */
static inline long bare_call(long number, long a, long b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}

/* Returns how many bytes there were. */
static inline size_t bare_read(const char *path, size_t offset, void *buffer, size_t size) {
  long fd = bare_call(SYS_open, (long)path, O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0), got;
  size_t total = 0;
  if (fd < 0) return 0;
  if (offset && bare_call(SYS_lseek, fd, offset, SEEK_SET) < 0) size = 0;
  while (total < size && (got = bare_call(SYS_read, fd, (long)buffer + total, size - total)) > 0) {
    total += got;
  }
  bare_call(SYS_close, fd, 0, 0);
  return total;
}

static inline bool bare_same_file(const char *one, const char *other) {
  struct stat a, b;
  return !bare_call(SYS_stat, (long)one, (long)&a, 0) &&
         !bare_call(SYS_stat, (long)other, (long)&b, 0) && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

/* What follows `prefix`, or NULL if `text` starts otherwise. */
static inline const char *bare_after(const char *text, const char *prefix) {
  while (*prefix) {
    if (*text++ != *prefix++) return NULL;
  }
  return text;
}

static inline bool bare_equal(const char *one, const char *other) {
  const char *rest = bare_after(one, other);
  return rest && !*rest;
}

/* Where `part` last occurs, or NULL. */
static inline const char *bare_last(const char *text, const char *part) {
  const char *found = NULL;
  for (; *text; text++) {
    if (bare_after(text, part)) found = text;
  }
  return found;
}

static inline size_t bare_length(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

/* In decimal, or after 0x in hexadecimal. */
static inline size_t bare_number(const char *text) {
  const char *hex = bare_after(text, "0x");
  for (size_t number = 0;; text++) {
    char digit = *(hex ? text + 2 : text), letter = digit | ('a' - 'A');
    bool is_letter = hex && letter >= 'a' && letter <= 'f';
    if (!is_letter && (digit < '0' || digit > '9')) return number;
    number = (hex ? 16 : 10) * number + (size_t)(is_letter ? 10 + letter - 'a' : digit - '0');
  }
}

/* Each returns the new end, which it has terminated. */
static inline char *bare_put_range(char *out, const char *from, const char *to) {
  while (from < to) *out++ = *from++;
  *out = '\0';
  return out;
}

static inline char *bare_put(char *out, const char *text) {
  return bare_put_range(out, text, text + bare_length(text));
}

/* The loader obeys the last of several. An unset variable is empty. */
static inline const char *bare_variable(char **environment, const char *name_and_sign) {
  const char *value = "";
  for (; *environment; environment++) value = bare_after(*environment, name_and_sign) ?: value;
  return value;
}

#endif
