/* The host memory that clients have registered, whose words their streams wait on and write. */
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server.h"

/* A thread that sleeps on one word, so that the server need hardly poll it. */
typedef struct Listener {
  struct Listener *next;
  _Atomic uint32_t *word;
  pthread_t thread;
  atomic_bool stopping, was_woken;
} Listener;

typedef struct {
  Context *context;
  bool is_writable;
  unsigned char *mapping; /* Of the file behind the memory, from a page's start. It may be NULL. */
  size_t lead;            /* Where the memory starts in the mapping. */
  int process_memory;     /* The client's /proc/self/mem, if there is no mapping. */
  Listener *listeners;
} Registration;

static int bell;

int host_memory_start(void) { return bell = eventfd(0, EFD_NONBLOCK); }

static void *listen_to_word(void *argument) {
  Listener *listener = argument;
  while (!listener->stopping) {
    uint32_t seen = *listener->word;
    eventfd_write(bell, 1);
    if (syscall(SYS_futex, listener->word, FUTEX_WAIT, seen, NULL, NULL, 0) == 0) {
      listener->was_woken = true;
    }
  }
  return NULL;
}

static void stop_listener(Listener *listener) {
  listener->stopping = true;
  /* Repeated, because the thread may have been about to sleep. */
  while (pthread_tryjoin_np(listener->thread, NULL) != 0) {
    syscall(SYS_futex, listener->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    usleep(20);
  }
  free(listener);
}

CUresult host_memory_register(Context *context, const Request *request, int descriptor) {
  if (card_faults(context->card)->refuses_registration) return CUDA_ERROR_NOT_SUPPORTED;
  Ranges *registrations = &context->client->registrations;
  if (descriptor < 0 || !request->size ||
      ranges_overlapping(registrations, request->address, request->size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Registration made = {.context = context, .is_writable = request->kind == REQUEST_REGISTER};
  if (request->value == NO_FILE_OFFSET) {
    made.process_memory = dup(descriptor);
    if (made.process_memory < 0) return CUDA_ERROR_OUT_OF_MEMORY;
  } else {
    made.lead = request->value % getpagesize();
    made.mapping =
        mmap(NULL, made.lead + request->size, PROT_READ | (made.is_writable ? PROT_WRITE : 0),
             MAP_SHARED, descriptor, request->value - made.lead);
    if (made.mapping == MAP_FAILED) return CUDA_ERROR_INVALID_VALUE;
  }
  Registration *registration = allocate_or_exit(sizeof *registration);
  *registration = made;
  if (!ranges_add(registrations, (Range){request->address, request->size, registration})) abort();
  return CUDA_SUCCESS;
}

CUresult host_memory_unregister(Client *client, uint64_t address) {
  Range *range = ranges_starting_at(&client->registrations, address);
  if (!range) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  Registration *registration = range->item;
  for (Listener *listener; (listener = registration->listeners);) {
    registration->listeners = listener->next;
    stop_listener(listener);
  }
  if (registration->mapping) {
    munmap(registration->mapping, registration->lead + range->size);
  } else {
    close(registration->process_memory);
  }
  free(registration);
  ranges_remove(&client->registrations, range);
  return CUDA_SUCCESS;
}

void host_memory_release_all(Context *context) {
  Client *client = context->client;
  for (size_t i = client->registrations.count; i--;) {
    const Range *range = &client->registrations.all[i];
    const Registration *registration = range->item;
    if (registration->context == context) host_memory_unregister(client, range->start);
  }
}

/* NULL unless all of it is registered. `mapped` is NULL if the server has no mapping of it. */
static Registration *locate_range(const Client *client, uint64_t address, size_t size,
                                  void **mapped) {
  const Range *range = ranges_holding(&client->registrations, address, size);
  if (!range) return NULL;
  Registration *registration = range->item;
  size_t offset = registration->lead + (address - range->start);
  *mapped = registration->mapping ? registration->mapping + offset : NULL;
  return registration;
}

bool host_memory_allows(const Client *client, uint64_t address, size_t size, bool writes) {
  void *mapped;
  const Registration *registration = locate_range(client, address, size, &mapped);
  return registration && (registration->is_writable || !writes);
}

bool host_memory_load(const Client *client, uint64_t address, void *data, size_t size) {
  void *mapped;
  const Registration *registration = locate_range(client, address, size, &mapped);
  if (!registration) return false;
  if (!mapped) return pread(registration->process_memory, data, size, address) == (ssize_t)size;
  memcpy(data, mapped, size);
  return true;
}

bool host_memory_store(const Client *client, uint64_t address, const void *data, size_t size) {
  void *mapped;
  const Registration *registration = locate_range(client, address, size, &mapped);
  if (!registration || !registration->is_writable) return false;
  if (!mapped) return pwrite(registration->process_memory, data, size, address) == (ssize_t)size;
  memcpy(mapped, data, size);
  return true;
}

static Registration *locate(const Client *client, uint64_t address, _Atomic uint32_t **word) {
  void *mapped = NULL;
  Registration *registration = locate_range(client, address, sizeof **word, &mapped);
  *word = mapped;
  return address % sizeof **word ? NULL : registration;
}

bool host_memory_read(const Client *client, uint64_t address, uint32_t *value) {
  _Atomic uint32_t *mapped;
  const Registration *registration = locate(client, address, &mapped);
  if (!registration) return false;
  if (!mapped) return pread(registration->process_memory, value, sizeof *value, address) > 0;
  *value = *mapped;
  return true;
}

bool host_memory_write(const Client *client, uint64_t address, uint32_t value) {
  _Atomic uint32_t *mapped;
  const Registration *registration = locate(client, address, &mapped);
  if (!registration || !registration->is_writable) return false;
  if (!mapped) return pwrite(registration->process_memory, &value, sizeof value, address) > 0;
  *mapped = value;
  return true;
}

bool host_memory_listen(const Client *client, uint64_t address) {
  _Atomic uint32_t *mapped;
  Registration *registration = locate(client, address, &mapped);
  if (!registration || !mapped) return false;
  for (const Listener *known = registration->listeners; known; known = known->next) {
    if (known->word == mapped) return known->was_woken;
  }
  Listener *listener = allocate_or_exit(sizeof *listener);
  listener->word = mapped;
  if (pthread_create(&listener->thread, NULL, listen_to_word, listener) != 0) {
    free(listener);
    return false;
  }
  listener->next = registration->listeners;
  registration->listeners = listener;
  return false;
}
