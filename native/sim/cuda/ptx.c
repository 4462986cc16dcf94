/* The little that is read from PTX text: how large its arrays are. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static bool is_in_word(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

/* Finds a directive, but not the same letters in an instruction such as `st.global.u64`. */
static const char *after_directive(const char *text, const char *directive) {
  for (const char *at = text; (at = strstr(at, directive)); at++) {
    const char *after = at + strlen(directive);
    if ((at == text || !is_in_word(at[-1])) && isspace((unsigned char)*after)) return after;
  }
  return NULL;
}

/* Reads a declaration such as `.align 8 .b8 name[64]`. A scalar counts as nothing. */
static uint64_t array_bytes(const char *at) {
  uint64_t element = 1;
  for (; *at && !strchr("[;,)=", *at); at++) {
    if (at[0] == '.' && at[1] && strchr("bsuf", at[1]) && isdigit((unsigned char)at[2])) {
      element = strtoull(at + 2, NULL, 10) / 8;
    }
  }
  return *at == '[' ? element * strtoull(at + 1, NULL, 0) : 0;
}

/* `end` is NULL for the end of the text. */
static uint64_t declared_bytes(const char *at, const char *end, const char *space) {
  uint64_t bytes = 0;
  while ((at = after_directive(at, space)) && (!end || at < end)) bytes += array_bytes(at);
  return bytes;
}

uint64_t ptx_global_bytes(const char *text) { return declared_bytes(text, NULL, ".global"); }

uint64_t ptx_local_bytes(const char *text, const char *kernel) {
  size_t length = strlen(kernel);
  while ((text = after_directive(text, ".entry"))) {
    while (isspace((unsigned char)*text)) text++;
    if (strncmp(text, kernel, length) != 0 || is_in_word(text[length])) continue;
    return declared_bytes(text, after_directive(text, ".entry"), ".local");
  }
  return 0;
}
