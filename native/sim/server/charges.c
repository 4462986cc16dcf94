/* Whom a card's memory is counted against. */
#include "server.h"

static uint64_t capacity(const Card *card) { return card->memory.total - card->memory.reserved; }

/* A card counts its instances' memory too, and an instance that of the others in its partition. */
static uint64_t used_on(const Card *card, bool with_managed) {
  uint64_t used = 0;
  for (int i = 0; i < unit_count; i++) {
    if (!card_covers(card, units[i]) && !card_shares_memory(card, units[i])) continue;
    used += units[i]->memory.used + (with_managed ? units[i]->managed_bytes : 0);
  }
  return used;
}

/* Managed memory gives way to any other kind, and so never makes an allocation fail. */
CardMemory charges_on_card(const Card *card) {
  CardMemory memory = card->memory;
  memory.used = MIN(used_on(card, true), capacity(card));
  return memory;
}

static CUresult charge(Card *card, uint64_t *held, int64_t bytes) {
  if (bytes > 0 && bytes > (int64_t)(capacity(card) - used_on(card, false)))
    return CUDA_ERROR_OUT_OF_MEMORY;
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

void charges_disown(Client *client, Card *card, uint64_t bytes) {
  client->memory_bytes[card - cards] -= MIN(bytes, client->memory_bytes[card - cards]);
}

void charges_refund(Client *payer, Card *card, uint64_t bytes) {
  if (payer) charges_disown(payer, card, bytes);
  card->memory.used -= MIN(bytes, card->memory.used);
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

static void move(Client *client, bool is_off) {
  for (int i = 0; client->is_checkpointed != is_off && i < unit_count; i++) {
    uint64_t bytes;
    charges_of_client(client, units[i], &bytes);
    units[i]->memory.used += is_off ? -bytes : bytes;
  }
  client->is_checkpointed = is_off;
}

void charges_checkpoint(Client *client) { move(client, true); }

bool charges_restore(Client *client, bool must_fit) {
  move(client, false);
  for (int i = 0; must_fit && i < unit_count; i++) {
    if (used_on(units[i], false) > capacity(units[i])) move(client, true);
  }
  return !client->is_checkpointed;
}
