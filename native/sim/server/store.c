/* The bytes of one physical allocation. A block costs the host nothing until it is written. */
#include <string.h>

#include "server.h"

enum { BLOCK_BYTES = STORED_BYTES, JUNK = 0xa5 };

static unsigned char hole; /* Its address marks a block with no memory behind it. */

static size_t block_count(const Store *store) {
  return store->is_whole ? round_up(store->size, BLOCK_BYTES) / BLOCK_BYTES : 1;
}

static int fresh_byte(const Store *store) { return store->is_whole ? JUNK : 0; }

Store *store_create(Card *card, uint64_t size) {
  static uint64_t last_id;
  const Card *whole_card = !card ? &cards[0] : card->parent ? card->parent : card;
  Store *store = allocate_or_exit(sizeof *store);
  *store = (Store){.id = ++last_id, .card = card, .size = size, .reference_count = 1};
  store->is_whole = whole_card->has_contents;
  return store;
}

Store *store_retain(Store *store) {
  store->reference_count++;
  return store;
}

static void set_block(Store *store, size_t index, unsigned char *block) {
  if (!store->blocks) store->blocks = allocate_or_exit(block_count(store) * sizeof *store->blocks);
  if (store->blocks[index] != &hole) free(store->blocks[index]);
  store->blocks[index] = block;
}

void store_release(Store *store) {
  if (--store->reference_count) return;
  if (store->is_charged) charges_refund(store->payer, store->card, store->size);
  for (size_t i = 0; store->blocks && i < block_count(store); i++) {
    if (store->blocks[i]) set_block(store, i, NULL);
  }
  free(store->blocks);
  free(store);
}

static unsigned char *block_at(const Store *store, uint64_t offset) {
  size_t index = offset / BLOCK_BYTES;
  return store->blocks && index < block_count(store) ? store->blocks[index] : NULL;
}

void store_set_backed(Store *store, uint64_t offset, uint64_t size, bool is_backed) {
  for (uint64_t at = offset; store->is_whole && at < offset + size; at += BLOCK_BYTES) {
    if (is_backed == (block_at(store, at) == &hole)) {
      set_block(store, at / BLOCK_BYTES, is_backed ? NULL : &hole);
    }
  }
}

bool store_is_backed(const Store *store, uint64_t offset, uint64_t size) {
  uint64_t at = offset - offset % BLOCK_BYTES;
  for (; store->is_whole && at < offset + size; at += BLOCK_BYTES) {
    if (block_at(store, at) == &hole) return false;
  }
  return true;
}

bool store_is_blank(const Store *store) { return !store->is_whole && !store->blocks; }

/* NULL if that part holds no data. */
static unsigned char *writable_at(Store *store, uint64_t offset) {
  size_t index = offset / BLOCK_BYTES;
  if (index >= block_count(store) || block_at(store, offset) == &hole) return NULL;
  if (!block_at(store, offset)) {
    size_t size = MIN(BLOCK_BYTES, store->size - index * BLOCK_BYTES);
    unsigned char *block = allocate_or_exit(size);
    if (fresh_byte(store)) memset(block, fresh_byte(store), size);
    set_block(store, index, block);
  }
  return block_at(store, offset) + offset % BLOCK_BYTES;
}

static size_t within_block(uint64_t offset, uint64_t size) {
  return MIN(size, BLOCK_BYTES - offset % BLOCK_BYTES);
}

void store_read(const Store *store, uint64_t offset, unsigned char *data, uint64_t size) {
  for (size_t step; (step = within_block(offset, size)); offset += step, size -= step) {
    const unsigned char *block = block_at(store, offset);
    if (block && block != &hole) {
      memcpy(data, block + offset % BLOCK_BYTES, step);
    } else {
      memset(data, fresh_byte(store), step);
    }
    data += step;
  }
}

void store_write(Store *store, uint64_t offset, const unsigned char *data, uint64_t size) {
  for (size_t step; (step = within_block(offset, size)); offset += step, size -= step) {
    unsigned char *stored = writable_at(store, offset);
    if (stored) memcpy(stored, data, step);
    data += step;
  }
}

void store_fill(Store *store, uint64_t offset, uint32_t word, uint64_t size) {
  if (!word && store_is_blank(store)) return;
  for (size_t step; (step = within_block(offset, size)); offset += step, size -= step) {
    unsigned char *stored = writable_at(store, offset);
    if (!stored) return;
    memcpy(stored, &word, MIN(step, sizeof word));
    for (size_t done = sizeof word; done < step; done *= 2) {
      memcpy(stored + done, stored, MIN(done, step - done));
    }
  }
}
