/* Device memory. Every byte is counted, but only the start of an allocation holds data. */
#include <stdlib.h>
#include <string.h>

#include "server.h"

enum { STORED_BYTES = 1 << 20, SMALL_GRANULE = 512, LARGE_GRANULE = 2 << 20 };

typedef struct Allocation {
  struct Allocation *next;
  uint64_t address, size;
  unsigned char *data; /* NULL until it is used. */
} Allocation;

static uint64_t charged_size(uint64_t size) {
  uint64_t granule = size > LARGE_GRANULE / 2 ? LARGE_GRANULE : SMALL_GRANULE;
  return (size + granule - 1) / granule * granule;
}

bool memory_charge(Context *context, uint64_t bytes) {
  CardMemory *memory = &context->card->memory;
  if (bytes > memory->total - memory->used) return false;
  memory->used += bytes;
  context->memory_bytes += bytes;
  return true;
}

static void refund(Context *context, uint64_t bytes) {
  context->card->memory.used -= bytes;
  context->memory_bytes -= bytes;
}

static void release(Context *context, Allocation **link) {
  Allocation *allocation = *link;
  *link = allocation->next;
  refund(context, charged_size(allocation->size));
  free(allocation->data);
  free(allocation);
}

void memory_release_all(Context *context) {
  while (context->allocations) release(context, &context->allocations);
  refund(context, context->memory_bytes);
}

CUresult memory_allocate(Context *context, uint64_t size, uint64_t *address) {
  static uint64_t next_address = 1ull << 40;
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > context->card->memory.total || !memory_charge(context, charged_size(size))) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Allocation *allocation = allocate_or_exit(sizeof *allocation);
  *allocation = (Allocation){.next = context->allocations, .address = next_address, .size = size};
  context->allocations = allocation;
  *address = next_address;
  next_address += charged_size(size);
  return CUDA_SUCCESS;
}

CUresult memory_free(Client *client, uint64_t address) {
  for (Context *context = client->contexts; context; context = context->next) {
    for (Allocation **link = &context->allocations; *link; link = &(*link)->next) {
      if ((*link)->address != address) continue;
      release(context, link);
      return CUDA_SUCCESS;
    }
  }
  return CUDA_ERROR_INVALID_VALUE;
}

/* Finds the stored part of a range. Returns false unless one allocation holds the whole range. */
static bool locate(Client *client, uint64_t address, uint64_t size, unsigned char **stored,
                   size_t *stored_size) {
  for (Context *context = client->contexts; context; context = context->next) {
    for (Allocation *found = context->allocations; found; found = found->next) {
      uint64_t offset = address - found->address;
      if (offset >= found->size || size > found->size - offset) continue;
      if (!found->data) found->data = allocate_or_exit(MIN(found->size, STORED_BYTES));
      offset = MIN(offset, STORED_BYTES);
      *stored = found->data + offset;
      *stored_size = MIN(size, STORED_BYTES - offset);
      return true;
    }
  }
  return false;
}

CUresult memory_read(Client *client, uint64_t address, void *data, uint64_t size) {
  unsigned char *stored;
  size_t stored_size;
  if (!locate(client, address, size, &stored, &stored_size)) return CUDA_ERROR_INVALID_VALUE;
  memset(data, 0, size);
  memcpy(data, stored, stored_size);
  return CUDA_SUCCESS;
}

CUresult memory_write(Client *client, uint64_t address, const void *data, uint64_t size) {
  unsigned char *stored;
  size_t stored_size;
  if (!locate(client, address, size, &stored, &stored_size)) return CUDA_ERROR_INVALID_VALUE;
  memcpy(stored, data, stored_size);
  return CUDA_SUCCESS;
}

CUresult memory_fill(Client *client, uint64_t address, uint32_t word, uint64_t size) {
  unsigned char *stored;
  size_t stored_size;
  if (!locate(client, address, size, &stored, &stored_size)) return CUDA_ERROR_INVALID_VALUE;
  for (size_t at = 0; at + sizeof word <= stored_size; at += sizeof word) {
    memcpy(stored + at, &word, sizeof word);
  }
  return CUDA_SUCCESS;
}
