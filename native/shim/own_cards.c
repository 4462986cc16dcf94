#include "own_cards.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lock.h"

#define VISIBLE "CUDA_VISIBLE_DEVICES"
enum { MOST_CARDS = 64, UUID_SIZE = 41, NO_SUCH_INDEX = 2 /* NVML's invalid argument */ };

static char uuids[MOST_CARDS][UUID_SIZE];
static unsigned uuid_count;
static lock_t starting;
static _Atomic pthread_t starter; /* The thread that holds that lock. */

static void after_fork(void) {
  starter = 0;
  lock_drop(&starting);
}

static void read_list(void) {
  Dl_info shim;
  char path[PATH_MAX];
  const char *slash = dladdr(uuids, &shim) ? strrchr(shim.dli_fname, '/') : NULL;
  if (!slash) return;
  snprintf(path, sizeof path, "%.*s/cards", (int)(slash - shim.dli_fname), shim.dli_fname);
  FILE *list = fopen(path, "re");
  if (!list) return;
  while (uuid_count < MOST_CARDS && fscanf(list, "%40s", uuids[uuid_count]) == 1) uuid_count++;
  fclose(list);
  pthread_atfork(NULL, NULL, after_fork);
}

static bool is_confined(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_list);
  return uuid_count > 0;
}

/* By its number, or the unambiguous start of its UUID. Returns -1 for anything else. */
static int find_card(const char *word, size_t length) {
  char *end;
  long number = strtol(word, &end, 10);
  if (end != word) return number >= 0 && number < (long)uuid_count ? (int)number : -1;
  int found = -1, matches = 0;
  for (unsigned card = 0; card < uuid_count && length > strlen("GPU-"); card++) {
    if (strncmp(uuids[card], word, length) == 0 && ++matches) found = (int)card;
  }
  return matches == 1 ? found : -1;
}

/* The program's own choice, made among our cards. As in CUDA, a word that is no card ends it. */
static char *translate(const char *asked) {
  static char entry[sizeof VISIBLE "=" + sizeof uuids];
  char *const first = stpcpy(entry, VISIBLE "="), *end = first;
  for (unsigned taken = 0; taken < (asked ? MOST_CARDS : uuid_count); taken++) {
    size_t length = asked ? strcspn(asked, ",") : 0;
    int card = asked ? find_card(asked, length) : (int)taken;
    if (card < 0) break;
    if (end != first) *end++ = ',';
    end = stpcpy(end, uuids[card]);
    if (asked) asked += length + (asked[length] == ',');
  }
  return entry;
}

/* `putenv` could free the array under another thread's `getenv`, so the old one is left alone. */
static bool add_variable(char *entry) {
  size_t count = 0;
  while (environ && environ[count]) count++;
  char **longer = calloc(count + 2, sizeof *longer);
  if (!longer) return false;
  for (size_t at = 0; at < count; at++) longer[at] = environ[at];
  longer[count] = entry;
  environ = longer;
  return true;
}

/* The driver reads the variable here. Afterwards the program has its own value back, since engines
 * take it for numbers and hand it on to their workers. */
CUresult own_cards_init(unsigned flags) {
  static atomic_bool started;
  /* The driver loads a profiler's library from within this call, and that may call it again. */
  if (started || !is_confined() || starter == pthread_self()) return driver.cuInit(flags);
  lock_take(&starting);
  starter = pthread_self();
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  char *asked = getenv(VISIBLE), *ours = translate(asked);
  if (asked ? putenv(ours) == 0 : add_variable(ours)) {
    result = driver.cuInit(flags);
    /* Unless the program has set it meanwhile. */
    if (getenv(VISIBLE) == ours + strlen(VISIBLE "="))
      asked ? putenv(asked - strlen(VISIBLE "=")) : unsetenv(VISIBLE);
  }
  started = result == CUDA_SUCCESS;
  starter = 0;
  lock_drop(&starting);
  return result;
}

nvmlReturn_t own_cards_count(nvmlReturn_t result, unsigned *count) {
  if (!result && is_confined()) *count = uuid_count;
  return result;
}

nvmlReturn_t own_cards_handle(int (*by_index)(unsigned, nvmlDevice_t *), unsigned index,
                              nvmlDevice_t *out) {
  if (!is_confined()) return by_index(index, out);
  if (index >= uuid_count) return NO_SUCH_INDEX;
  return DRIVER_TRY(nvmlDeviceGetHandleByUUID, uuids[index], out);
}

nvmlReturn_t own_cards_index(nvmlReturn_t result, nvmlDevice_t device, unsigned *index) {
  char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  if (result || !is_confined() || DRIVER_TRY(nvmlDeviceGetUUID, device, uuid, sizeof uuid))
    return result;
  int card = find_card(uuid, strlen(uuid));
  if (card >= 0) *index = (unsigned)card;
  return result;
}
