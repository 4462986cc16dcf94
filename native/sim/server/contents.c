/* What work does to the bytes at a client's addresses, and whether it may. */
#include "server.h"

/* The part of a range that lies in one allocation or mapping. Its size is 0 if there is none. */
static Piece piece_at(const Client *client, uint64_t address, uint64_t size) {
  Piece piece = memory_piece(client, address, size);
  return piece.size ? piece : mapping_piece(client, address, size);
}

static bool may_use(const Context *context, uint64_t address, uint64_t size, Use use) {
  const Client *client = context->client;
  if (host_memory_allows(client, address, size, use.writes)) return true;
  if (memory_piece(client, address, size).size) return memory_allows(context, address, size, use);
  return mappings_allow(context, address, size, use);
}

CUresult contents_read(const Client *client, uint64_t address, void *data, uint64_t size) {
  if (host_memory_load(client, address, data, size)) return CUDA_SUCCESS;
  for (uint64_t at = 0; at < size;) {
    Piece piece = piece_at(client, address + at, size - at);
    if (!piece.size) return CUDA_ERROR_INVALID_VALUE;
    store_read(piece.store, piece.offset, (unsigned char *)data + at, piece.size);
    at += piece.size;
  }
  return CUDA_SUCCESS;
}

CUresult contents_write(const Client *client, uint64_t address, const void *data, uint64_t size) {
  if (host_memory_store(client, address, data, size)) return CUDA_SUCCESS;
  for (uint64_t at = 0; at < size;) {
    Piece piece = piece_at(client, address + at, size - at);
    if (!piece.size) return CUDA_ERROR_INVALID_VALUE;
    store_write(piece.store, piece.offset, (const unsigned char *)data + at, piece.size);
    at += piece.size;
  }
  return CUDA_SUCCESS;
}

static bool fill(const Context *context, uint64_t address, uint32_t word, uint64_t size) {
  if (!may_use(context, address, size, (Use){.writes = true})) return false;
  for (uint64_t at = 0; at < size;) {
    Piece piece = piece_at(context->client, address + at, size - at);
    if (!piece.size) return false;
    store_fill(piece.store, piece.offset, word, piece.size);
    at += piece.size;
  }
  return true;
}

static bool copy(const Context *context, const Op *op) {
  uint64_t to = op->target, from = op->value, size = op->size;
  static unsigned char data[STORED_BYTES];
  const Client *client = context->client;
  if (!may_use(context, to, size, (Use){.writes = true, .needs_no_access = op->names_contexts}) ||
      !may_use(context, from, size, (Use){.needs_no_access = op->names_contexts})) {
    return false;
  }
  const Store *target = piece_at(client, to, 1).store, *source = piece_at(client, from, 1).store;
  if (target && source && store_is_blank(target) && store_is_blank(source)) return true;
  if (!(target && target->is_whole) && !(source && source->is_whole)) size = MIN(size, sizeof data);
  for (uint64_t at = 0; at < size; at += sizeof data) {
    size_t step = MIN(size - at, sizeof data);
    if (contents_read(client, from + at, data, step) != CUDA_SUCCESS ||
        contents_write(client, to + at, data, step) != CUDA_SUCCESS) {
      return false;
    }
  }
  return true;
}

static bool accumulate(const Context *context, uint64_t address, uint64_t value) {
  uint64_t cell;
  if (!may_use(context, address, sizeof cell, (Use){.writes = true, .by_kernel = true}) ||
      contents_read(context->client, address, &cell, sizeof cell) != CUDA_SUCCESS) {
    return false;
  }
  cell = cell * 31 + value;
  return contents_write(context->client, address, &cell, sizeof cell) == CUDA_SUCCESS;
}

/* A transfer with no target only takes time: its caller moves the data. */
static bool is_copy(const Op *op) {
  return op->kind == OP_COPY || (op->kind == OP_TRANSFER && op->target);
}

bool contents_apply(const Context *context, const Op *op) {
  if (op->kind == OP_FILL) return fill(context, op->target, (uint32_t)op->value, op->size);
  if (op->kind == OP_ACCUMULATE) return accumulate(context, op->target, op->value);
  return !is_copy(op) || copy(context, op);
}

static bool overlaps(Range range, uint64_t address, uint64_t size) {
  return address < range_end(&range) && range.start < address + size;
}

bool contents_touches(const Op *op, Range range) {
  if (op->kind == OP_ACCUMULATE) return overlaps(range, op->target, sizeof(uint64_t));
  if (is_copy(op) && overlaps(range, op->value, op->size)) return true;
  return (is_copy(op) || op->kind == OP_FILL) && overlaps(range, op->target, op->size);
}
