/* The processes that use CUDA: their contexts, their rings and their requests. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "server.h"

/* As on an H200: the server's context, and how much smaller than usual a client's is. */
enum { MPS_SERVER_BYTES = 66 << 20, MPS_CLIENT_SAVING = 2 << 20 };

Client *client_attach(uint32_t pid, int channel_descriptor) {
  struct stat file;
  /* The size also tells apart a library of another build. */
  if (fstat(channel_descriptor, &file) != 0 || file.st_size != sizeof(Channel)) return NULL;
  Channel *channel =
      mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, channel_descriptor, 0);
  if (channel == MAP_FAILED) return NULL;
  Client *client = allocate_or_exit(sizeof *client);
  client->next = clients;
  client->pid = pid;
  client->channel = channel;
  for (int i = 0; i < card_count; i++) channel->cards_with_contents |= cards[i].has_contents << i;
  clients = client;
  clients_publish_faults();
  return client;
}

/* NULL if the card has no room. With no `host`, the context takes turns of its own. */
static Context *add_context(Client *client, Card *card, Context *host, uint64_t bytes) {
  static uint64_t last_id;
  Context *context = allocate_or_exit(sizeof *context);
  context->card = card;
  if (charge_context(context, bytes) != CUDA_SUCCESS) {
    free(context);
    return NULL;
  }
  context->id = ++last_id;
  context->host = host ? host : context;
  context->client = client;
  context->account = card_account(card, client->pid);
  context->next = client->contexts;
  return client->contexts = context;
}

static CUresult create_context(Client *client, Card *card, bool wants_mps, uint64_t *id) {
  if (!card || card->mig.enabled) return CUDA_ERROR_INVALID_DEVICE;
  Context *host = wants_mps ? card->mps : NULL;
  uint64_t saved = host ? MIN(card->context_bytes, MPS_CLIENT_SAVING) : 0;
  const Context *context = add_context(client, card, host, card->context_bytes - saved);
  if (!context) return CUDA_ERROR_OUT_OF_MEMORY;
  *id = context->id;
  return CUDA_SUCCESS;
}

static CUresult serve_mps(Client *client, Card *card) {
  if (!card || card->mps || card->mig.enabled) return CUDA_ERROR_INVALID_DEVICE;
  card->mps = add_context(client, card, NULL, MPS_SERVER_BYTES);
  return card->mps ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static Context *first_guest(const Context *host) {
  for (const Client *client = clients; client; client = client->next) {
    for (Context *context = client->contexts; context; context = context->next) {
      if (context != host && context->host == host) return context;
    }
  }
  return NULL;
}

static CUresult destroy_context(Context *context) {
  Client *client = context->client;
  if (context->card->mps == context) {
    for (Context *guest; (guest = first_guest(context));) destroy_context(guest);
    context->card->mps = NULL;
  }
  engine_drop_context(context);
  memory_release_all(context);
  host_memory_release_all(context);
  for (size_t row = 0; row < MAX_STREAMS; row++) {
    Stream *stream = client->streams[row];
    if (stream && stream->context == context) stream->context = NULL;
  }
  Context **link = &client->contexts;
  while (*link != context) link = &(*link)->next;
  *link = context->next;
  ranges_clear(&context->peers);
  free(context);
  return CUDA_SUCCESS;
}

void client_detach(Client *client) {
  charges_restore(client, false); /* so that it is given back like any other's */
  while (client->contexts) destroy_context(client->contexts);
  mappings_release_all(client);
  ranges_clear(&client->allocations);
  ranges_clear(&client->registrations);
  for (int i = 0; i < MAX_UNITS; i++) {
    if (client->memory_bytes[i]) charge_client(client, &cards[i], -client->memory_bytes[i]);
  }
  for (size_t row = 0; row < MAX_STREAMS; row++) {
    if (client->streams[row]) free(client->streams[row]->queue);
    free(client->streams[row]);
  }
  munmap(client->channel, sizeof *client->channel);
  Client **link = &clients;
  while (*link != client) link = &(*link)->next;
  *link = client->next;
  free(client);
}

static CUresult open_stream(Context *context, uint64_t row) {
  if (row >= MAX_STREAMS) return CUDA_ERROR_INVALID_VALUE;
  Stream **stream = &context->client->streams[row];
  if (!*stream) *stream = allocate_or_exit(sizeof **stream);
  if ((*stream)->length) return CUDA_ERROR_INVALID_VALUE;
  (*stream)->context = context;
  (*stream)->progress = &context->client->channel->streams[row];
  return CUDA_SUCCESS;
}

static CUresult report_memory(const Card *card, Answer *answer) {
  if (!card) return CUDA_ERROR_INVALID_DEVICE;
  CardMemory memory = charges_on_card(card);
  memcpy(answer->payload, &memory, answer->reply.size = sizeof memory);
  return CUDA_SUCCESS;
}

static CUresult unmap(Client *client, const Request *request) {
  Range lost;
  CUresult result = mapping_shrink(client, request->address, request->size, &lost);
  if (result == CUDA_SUCCESS) engine_fault_users(client, lost);
  return result;
}

static CUresult import(Client *client, int descriptor, Answer *answer) {
  Store *store = export_find(descriptor);
  if (!store) return CUDA_ERROR_INVALID_VALUE;
  Imported imported = {handle_add(client, store_retain(store)), store->size,
                       store->card ? store->card - cards : -1};
  memcpy(answer->payload, &imported, answer->reply.size = sizeof imported);
  return CUDA_SUCCESS;
}

static CUresult open_shared(Context *context, const Request *request, Answer *answer) {
  Imported imported = {0};
  CUresult result = memory_open_shared(context, request->address, request->value, &imported);
  memcpy(answer->payload, &imported, answer->reply.size = sizeof imported);
  return result;
}

static CUresult set_peer(Context *context, uint64_t peer, bool enables) {
  Range *known = ranges_starting_at(&context->peers, peer);
  if (enables && known) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  if (!enables && !known) return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
  if (known) ranges_remove(&context->peers, known);
  if (enables && !ranges_add(&context->peers, (Range){.start = peer, .size = 1})) abort();
  return CUDA_SUCCESS;
}

static CUresult run_request(Client *client, const Request *request, const void *data, size_t size,
                            int descriptor, Answer *answer) {
  Context *context = client->contexts;
  while (context && context->id != request->context) context = context->next;
  if (request->context && !context) return CUDA_ERROR_CONTEXT_IS_DESTROYED;

  switch (request->kind) {
    case REQUEST_ATTACH:
      answer->reply.value = card_count;
      return CUDA_SUCCESS;
    case REQUEST_CATCH_UP: /* The server does so before it answers anything. */
      return CUDA_SUCCESS;
    case REQUEST_CARD_MEMORY:
      return report_memory(card_at(request->card), answer);
    case REQUEST_MULTIPROCESSORS:
      if (!card_at(request->card)) return CUDA_ERROR_INVALID_DEVICE;
      answer->reply.value = card_at(request->card)->multiprocessors;
      return CUDA_SUCCESS;
    case REQUEST_SERVE_MPS:
      return serve_mps(client, card_at(request->card));
    case REQUEST_HAS_MPS:
      answer->reply.value = card_at(request->card) && card_at(request->card)->mps;
      return CUDA_SUCCESS;
    case REQUEST_CREATE_CONTEXT:
      return create_context(client, card_at(request->card), request->value, &answer->reply.value);
    case REQUEST_DESTROY_CONTEXT:
      return context ? destroy_context(context) : CUDA_ERROR_INVALID_CONTEXT;
    case REQUEST_OPEN_STREAM:
      return context ? open_stream(context, request->value) : CUDA_ERROR_INVALID_CONTEXT;
    case REQUEST_ALLOCATE:
      if (!context) return CUDA_ERROR_INVALID_CONTEXT;
      return memory_allocate(context, request->value, request->size, &answer->reply.value);
    case REQUEST_FREE:
      return memory_free(client, request->address, request->value);
    case REQUEST_CHARGE:
      if (context) return charge_context(context, request->size);
      return charge_client(client, card_at(request->card), request->size);
    case REQUEST_READ:
      answer->reply.size = MIN(request->size, MAX_PAYLOAD);
      return contents_read(client, request->address, answer->payload, answer->reply.size);
    case REQUEST_WRITE:
      return contents_write(client, request->address, data, size);
    case REQUEST_REGISTER:
    case REQUEST_REGISTER_READ_ONLY:
      if (!context) return CUDA_ERROR_INVALID_CONTEXT;
      return host_memory_register(context, request, descriptor);
    case REQUEST_UNREGISTER:
      return host_memory_unregister(client, request->address);
    case REQUEST_CREATE_HANDLE:
      if (request->card >= 0 && !card_at(request->card)) return CUDA_ERROR_INVALID_DEVICE;
      return handle_create(client, card_at(request->card), request->size, &answer->reply.value);
    case REQUEST_RELEASE_HANDLE:
      return handle_release(client, request->value);
    case REQUEST_EXPORT:
      return export_add(handle_store(client, request->value), descriptor);
    case REQUEST_IMPORT:
      return import(client, descriptor, answer);
    case REQUEST_MAP:
      return mapping_add(client, request);
    case REQUEST_UNMAP:
      return unmap(client, request);
    case REQUEST_SET_ACCESS:
      return mapping_set_access(client, request->address, card_at(request->card), request->value);
    case REQUEST_SET_BACKED:
      return mapping_set_backed(client, request->address, request->size, request->value);
    case REQUEST_SHARE:
      return memory_share(client, request->address, &answer->reply.value);
    case REQUEST_OPEN_SHARED:
      return context ? open_shared(context, request, answer) : CUDA_ERROR_INVALID_CONTEXT;
    case REQUEST_SET_PEER:
      if (!context) return CUDA_ERROR_INVALID_CONTEXT;
      return set_peer(context, request->address, request->value);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

void client_answer(Client *client, const Request *request, const void *data, size_t size,
                   int descriptor, Answer *answer) {
  answer->reply.status = run_request(client, request, data, size, descriptor, answer);
  if (answer->reply.status != CUDA_SUCCESS) answer->reply.size = 0;
}

void clients_publish_faults(void) {
  uint32_t refusing = 0;
  for (int i = 0; i < card_count; i++) refusing |= cards[i].faults.refuses_word_operations << i;
  for (Client *client = clients; client; client = client->next) {
    client->channel->cards_without_word_operations = refusing;
  }
}

void clients_collect_work(void) {
  for (Client *client = clients; client; client = client->next) {
    Channel *channel = client->channel;
    uint64_t waiting = channel->written - client->read;
    if (waiting == 0 || waiting > RING_LENGTH) continue;
    while (waiting--) {
      Op op = channel->ring[client->read++ % RING_LENGTH];
      Stream *stream = client->streams[op.stream % MAX_STREAMS];
      if (stream && stream->context) engine_enqueue(stream, op);
    }
    channel->read = client->read;
  }
}
