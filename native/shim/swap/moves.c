#include "moves.h"

#include "accounts/slice.h"
#include "drain.h"

/* A stream of our own, in a context of the program's. */
struct copier {
  struct borrowed context;
  CUstream stream;
};

static CUresult begin_copies(struct card *card, struct copier *copier) {
  CUresult result = drain_borrow_context(card, &copier->context);
  if (!result && (result = driver.cuStreamCreate(&copier->stream, CU_STREAM_NON_BLOCKING))) {
    drain_return_context(&copier->context);
  }
  return result;
}

static CUresult end_copies(const struct copier *copier) {
  CUresult result = driver.cuStreamSynchronize(copier->stream);
  driver.cuStreamDestroy_v2(copier->stream);
  FOR_EACH_BLOCK(block) {
    if (block->card != copier->context.card) continue;
    if (block->copied) driver.cuEventDestroy_v2(block->copied);
    block->copied = NULL;
    blocks_close_window(block);
  }
  drain_return_context(&copier->context);
  if (drain_has_context(copier->context.card)) return result;
  FOR_EACH_BLOCK(block) { /* It was made for this move alone. */
    if (block->card == copier->context.card) block->host.pinned_in = NULL;
  }
  return result;
}

/* Those that still have host pages go first, since getting pages costs more than the copy. */
static int64_t choose(const struct card *card, int64_t least, int64_t most) {
  int64_t chosen = 0;
  for (int has_pages = 1; has_pages >= 0; has_pages--) {
    FOR_EACH_BLOCK(block) {
      if (block->card != card || block->is_shared || block->is_swapped) continue;
      if (!!block->host.start != has_pages || chosen >= least || chosen + block->size > most)
        continue;
      block->is_moving = true;
      chosen += block->size;
    }
  }
  return chosen;
}

static bool get_host_pages(void) {
  struct host_pages *fresh = NULL;
  FOR_EACH_BLOCK(block) {
    if (!block->is_moving || block->host.start) continue;
    if (!host_pages_map(&block->host, block->size, block->card, &fresh)) return false;
  }
  host_pages_fill(fresh);
  return true;
}

static void post_leaving(struct card *card, int64_t bytes) {
  charges_lock();
  card->leaving = bytes;
  card->lowered += (uint64_t)bytes;
  charges_unlock(card);
}

static CUresult begin_copy_out(struct block *block, CUstream stream) {
  CUdeviceptr from;
  host_pages_pin(&block->host);
  return blocks_open_window(block, &from)
             ?: driver.cuMemcpyDtoHAsync_v2(block->host.start, from, (size_t)block->size, stream)
             ?: driver.cuEventCreate(&block->copied, CU_EVENT_DISABLE_TIMING)
             ?: driver.cuEventRecord(block->copied, stream);
}

/* Each block is given back as its copy ends, so that a neighbour can already fill the room. */
static CUresult end_copy_out(struct block *block) {
  CUresult result = driver.cuEventSynchronize(block->copied);
  if (!result) blocks_close_window(block);
  if (!result && !(result = blocks_remove(block))) blocks_set_swapped(block, true);
  return result;
}

static CUresult copy_out(struct card *card) {
  struct copier copier;
  CUresult result = begin_copies(card, &copier);
  if (result) return result;
  FOR_EACH_BLOCK(block) {
    if (block->is_moving && !result) result = begin_copy_out(block, copier.stream);
  }
  FOR_EACH_BLOCK(block) {
    if (block->is_moving && !result) result = end_copy_out(block);
  }
  end_copies(&copier);
  return result;
}

int moves_out(struct card *card, int64_t least, int64_t most) {
  int64_t needed = least - card->swapped, chosen = choose(card, needed, most - card->swapped);
  int obstacle = chosen < needed ? GW_TOO_COARSE : GW_NO_OBSTACLE;
  if (!drain_has_context(card)) { /* Making one would take room, not give it. */
    obstacle = GW_DRIVER_FAILED;
  } else if (!get_host_pages()) {
    obstacle = GW_NO_HOST_PAGES;
  } else if (chosen) {
    post_leaving(card, chosen);
    readings_ask(card);
    if (copy_out(card)) obstacle = GW_DRIVER_FAILED;
    post_leaving(card, 0);
  }
  FOR_EACH_BLOCK(block) block->is_moving = false;
  return obstacle;
}

static CUresult begin_copy_in(struct block *block, CUstream stream, int64_t patience) {
  CUdeviceptr to;
  CUresult result;
  int64_t deadline = now_ns() + patience;
  while ((result = blocks_restore(block)) == CUDA_ERROR_OUT_OF_MEMORY && now_ns() < deadline) {
    sleep_ns(200 * MICROSECOND);
  }
  if (result) return result;
  host_pages_pin(&block->host);
  return blocks_open_window(block, &to)
             ?: driver.cuMemcpyHtoDAsync_v2(to, block->host.start, (size_t)block->size, stream);
}

static CUresult copy_in(struct card *card, int64_t patience) {
  struct copier copier;
  size_t unused, total;
  CUresult result = begin_copies(card, &copier);
  if (result) return result;
  /* With nothing on its way out, a try that must fail would only make neighbours fail too. */
  if (!patience && !(result = driver.cuMemGetInfo_v2(&unused, &total)) &&
      (int64_t)unused < card->swapped) {
    result = CUDA_ERROR_OUT_OF_MEMORY;
  }
  FOR_EACH_BLOCK(block) {
    if (block->card == card && block->is_swapped && !result) {
      result = begin_copy_in(block, copier.stream, patience);
    }
  }
  CUresult copied = end_copies(&copier);
  return result ?: copied;
}

CUresult moves_in(int64_t patience) {
  CUresult result = CUDA_SUCCESS;
  FOR_EACH_CARD(card) {
    if (card->swapped && !result) result = copy_in(card, patience);
  }
  FOR_EACH_BLOCK(block) {
    if (!block->is_swapped || !block->handle) continue;
    /* Until all are back the host has the true contents, so undoing it needs no copy. */
    if (result) {
      blocks_remove(block);
    } else {
      blocks_set_swapped(block, false);
    }
  }
  return result;
}
