/* The processes that use CUDA: their contexts, their rings and their requests. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "server.h"

Client *clients;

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
  return clients = client;
}

static CUresult create_context(Client *client, Card *card, uint64_t *id) {
  static uint64_t last_id;
  if (!card) return CUDA_ERROR_INVALID_DEVICE;
  Context *context = allocate_or_exit(sizeof *context);
  context->card = card;
  if (charge_context(context, card->context_bytes) != CUDA_SUCCESS) {
    free(context);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *id = context->id = ++last_id;
  context->client = client;
  context->account = card_account(card, client->pid);
  context->next = client->contexts;
  client->contexts = context;
  return CUDA_SUCCESS;
}

static CUresult destroy_context(Context *context) {
  Client *client = context->client;
  engine_drop_context(context);
  memory_release_all(context);
  for (size_t slot = 0; slot < MAX_STREAMS; slot++) {
    Stream *stream = client->streams[slot];
    if (stream && stream->context == context) stream->context = NULL;
  }
  Context **link = &client->contexts;
  while (*link != context) link = &(*link)->next;
  *link = context->next;
  free(context);
  return CUDA_SUCCESS;
}

void client_detach(Client *client) {
  while (client->contexts) destroy_context(client->contexts);
  ranges_clear(&client->allocations);
  for (int i = 0; i < card_count; i++) charge_client(client, &cards[i], -client->memory_bytes[i]);
  for (size_t slot = 0; slot < MAX_STREAMS; slot++) {
    if (client->streams[slot]) free(client->streams[slot]->queue);
    free(client->streams[slot]);
  }
  munmap(client->channel, sizeof *client->channel);
  Client **link = &clients;
  while (*link != client) link = &(*link)->next;
  *link = client->next;
  free(client);
}

static CUresult open_stream(Context *context, uint64_t slot) {
  if (slot >= MAX_STREAMS) return CUDA_ERROR_INVALID_VALUE;
  Stream **stream = &context->client->streams[slot];
  if (!*stream) *stream = allocate_or_exit(sizeof **stream);
  if ((*stream)->length) return CUDA_ERROR_INVALID_VALUE;
  (*stream)->context = context;
  (*stream)->progress = &context->client->channel->streams[slot];
  return CUDA_SUCCESS;
}

static CUresult report_memory(const Card *card, Answer *answer) {
  if (!card) return CUDA_ERROR_INVALID_DEVICE;
  CardMemory memory = charges_on_card(card);
  memcpy(answer->payload, &memory, answer->reply.size = sizeof memory);
  return CUDA_SUCCESS;
}

static CUresult run_request(Client *client, const Request *request, const void *data, size_t size,
                            Answer *answer) {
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
      answer->reply.value = card_multiprocessors(card_at(request->card));
      return CUDA_SUCCESS;
    case REQUEST_CREATE_CONTEXT:
      return create_context(client, card_at(request->card), &answer->reply.value);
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
      return memory_read(client, request->address, answer->payload, answer->reply.size);
    case REQUEST_WRITE:
      return memory_write(client, request->address, data, size);
    case REQUEST_FILL:
      return memory_fill(client, request->address, request->value, request->size);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

void client_answer(Client *client, const Request *request, const void *data, size_t size,
                   Answer *answer) {
  answer->reply.status = run_request(client, request, data, size, answer);
  if (answer->reply.status != CUDA_SUCCESS) answer->reply.size = 0;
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
