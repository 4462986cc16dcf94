/* Whom a card's memory is counted against. */
#include "server.h"

static uint64_t capacity(const Card *card) { return card->memory.total - card->memory.reserved; }

/* Managed memory gives way to any other kind, and so never makes an allocation fail. */
CardMemory charges_on_card(const Card *card) {
  CardMemory memory = card->memory;
  memory.used = MIN(memory.used + card->managed_bytes, capacity(card));
  return memory;
}

static CUresult charge(Card *card, uint64_t *held, int64_t bytes) {
  if (bytes > (int64_t)(capacity(card) - card->memory.used)) return CUDA_ERROR_OUT_OF_MEMORY;
  bytes = MAX(bytes, -(int64_t)*held);
  card->memory.used += bytes;
  *held += bytes;
  return CUDA_SUCCESS;
}

CUresult charge_context(Context *context, int64_t bytes) {
  return charge(context->card, &context->memory_bytes, bytes);
}

CUresult charge_client(Client *client, Card *card, int64_t bytes) {
  if (!card) return CUDA_ERROR_INVALID_DEVICE;
  return charge(card, &client->memory_bytes[card - cards], bytes);
}

bool charges_of_client(const Client *client, const Card *card, uint64_t *bytes) {
  bool has_context = false;
  *bytes = client->memory_bytes[card - cards];
  for (const Context *context = client->contexts; context; context = context->next) {
    if (context->card != card) continue;
    has_context = true;
    *bytes += context->memory_bytes;
  }
  return has_context;
}
