/* A call that finds the door shut brings the memory back itself. */
#include <errno.h>
#include <stdlib.h>

#include "drain.h"
#include "moves.h"
#include "orders.h"
#include "swap.h"

/* Longer than a neighbour takes over any one block. */
#define BLOCK_PATIENCE (300 * MILLISECOND)
/* Between looks for room, if no nudge comes. */
#define LOOK (20 * MILLISECOND)

static bool is_ordered_to_stay(void) {
  FOR_EACH_CARD(card) {
    struct order order = order_for(card);
    if (order.least || order.suspended) return true;
  }
  return false;
}

/* CUDA_ERROR_NOT_READY if the agent has yet to give the room. */
static CUresult bring_back(void) {
  bool has_room = true, is_promised = true;
  int mode = driver_relax();
  drain_keep_contexts();
  blocks_lock();
  FOR_EACH_CARD(card) {
    if (card->swapped) has_room = has_room && slice_reserve_return(card, &is_promised);
  }
  CUresult result = has_room ? moves_in(is_promised ? BLOCK_PATIENCE : 0) : CUDA_ERROR_NOT_READY;
  FOR_EACH_CARD(card) slice_end_return(card);
  blocks_unlock();
  drain_let_contexts_go();
  driver_restore(mode);
  return result;
}

/* It enters before it lets go of the key, so that every wake-up gets at least one call through. */
static CUresult try_to_enter(int64_t since) {
  if (door_try_enter()) return CUDA_SUCCESS;
  CUresult result = is_ordered_to_stay() ? CUDA_ERROR_NOT_READY : bring_back();
  if (result) return result;
  charges_lock();
  charges_swapping.uses++;
  charges_swapping.wake_ns += (uint64_t)(now_ns() - since);
  charges_swapping.wakes++;
  charges_unlock(NULL);
  door_open();
  door_try_enter();
  orders_call_agent();
  return result;
}

static void post_waking(bool is_waking) {
  charges_lock();
  is_waking &= door_is_shut();
  bool is_news = charges_swapping.waking != is_waking;
  charges_swapping.waking = is_waking;
  charges_unlock_all();
  if (is_news) orders_call_agent();
}

CUresult swap_wake(void) {
  int saved_errno = errno;
  int64_t since = now_ns();
  unsigned seed = (unsigned)since;
  CUresult result;
  for (;;) {
    uint32_t nudges = link_nudges;
    post_waking(true);
    pthread_mutex_lock(&door_key);
    result = try_to_enter(since);
    pthread_mutex_unlock(&door_key);
    if (result == CUDA_ERROR_NOT_READY) {
      link_await_nudge(nudges, LOOK);
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      orders_call_agent();
      /* At random, so that of two that each took half of the room, one gets it all. */
      sleep_ns(LOOK * (1 + rand_r(&seed) % 8));
    } else {
      break;
    }
  }
  if (result) post_waking(false);
  errno = saved_errno;
  return result;
}
