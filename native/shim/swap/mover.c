/* The thread that carries out the agent's orders. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "drain.h"
#include "moves.h"
#include "orders.h"
#include "regions.h"
#include "swap.h"

/* For calls under way and queued work to end. The program stands still meanwhile. */
#define PATIENCE (4 * SECOND)

atomic_bool swap_is_exiting;
static lock_t starting;
static atomic_bool is_reached_unseen;

/* What reads and writes the card's memory by its physical pages, or by calls that we do not see. */
static const char *const other_devices[] = {"/dev/infiniband/", "/dev/cxi",    "/dev/gdrdrv",
                                            "/dev/nvidia-fs",   "/libnvoptix", "/libnvcuvid",
                                            "/libnvidia-encode"};

CUresult swap_reached_unseen(CUresult result) {
  if (!result) is_reached_unseen = true;
  return result;
}

static bool shares_devices(void) {
  if (is_reached_unseen) return true;
  FILE *maps = fopen("/proc/self/maps", "re");
  bool found = !maps;
  char *line = NULL;
  for (size_t room = 0; !found && getline(&line, &room, maps) > 0;) {
    for (size_t i = 0; i < sizeof other_devices / sizeof *other_devices; i++) {
      found |= strstr(line, other_devices[i]) != NULL;
    }
  }
  free(line);
  if (maps) fclose(maps);
  return found;
}

struct asked {
  bool has_order, to_move, to_stop;
  int64_t sum; /* by which a new order is told from one that has failed */
};

static struct asked what_is_asked(void) {
  struct asked asked = {0};
  FOR_EACH_CARD(card) {
    struct order order = order_for(card);
    asked.has_order |= order.least > 0;
    asked.to_move |= order.least > card->swapped;
    asked.to_stop |= order.suspended;
    asked.sum += order.least;
  }
  return asked;
}

static bool is_patient(int64_t since) {
  struct asked asked = what_is_asked();
  return !swap_is_exiting && (asked.to_stop || (asked.to_move && now_ns() - since < PATIENCE));
}

static int64_t asked_at;
static bool is_still_patient(__attribute__((unused)) int64_t since) { return is_patient(asked_at); }

/* Needs the key. CUDA_ERROR_NOT_READY leaves the door open. */
static CUresult stop_work(void) {
  if (door_is_shut()) return CUDA_SUCCESS;
  door_shut();
  while (door_has_callers() && is_patient(asked_at)) sleep_ns(100 * MICROSECOND);
  CUresult result =
      door_has_callers() ? CUDA_ERROR_NOT_READY : drain(ALL_DEVICES, is_still_patient);
  if (result) {
    door_open();
  } else {
    charges_lock();
    charges_swapping.stopped = true;
    charges_unlock_all();
  }
  return result;
}

static int keep_on_card(void) {
  blocks_lock();
  FOR_EACH_BLOCK(block) {
    if (!block->is_swapped) blocks_share(block);
  }
  blocks_unlock();
  return GW_SHARES_DEVICES;
}

static int move_out(void) {
  int obstacle = GW_NO_OBSTACLE;
  bool is_out = false;
  bool may_move = !shares_devices(); /* Seconds may have passed since the first look. */
  if (!may_move) obstacle = keep_on_card();
  drain_keep_contexts();
  blocks_lock();
  FOR_EACH_CARD(card) {
    struct order order = order_for(card);
    if (may_move && order.least > card->swapped)
      obstacle = moves_out(card, order.least, order.most) ?: obstacle;
    is_out |= card->swapped > 0;
  }
  blocks_unlock();
  drain_let_contexts_go();
  if (!is_out && !what_is_asked().to_stop) door_open();
  return obstacle;
}

/* A capture is waited for with the door open, since its thread must get through to end it. */
static int obey(struct asked asked) {
  int obstacle = asked.to_move && shares_devices() ? keep_on_card() : GW_NO_OBSTACLE;
  if (obstacle && !asked.to_stop) return obstacle;
  CUresult result = CUDA_ERROR_NOT_READY;
  for (asked_at = now_ns(); result == CUDA_ERROR_NOT_READY && is_patient(asked_at);) {
    pthread_mutex_lock(&door_key);
    if (!swap_is_exiting && !drain_is_capturing() && !(result = stop_work()) && !obstacle) {
      obstacle = move_out();
    }
    pthread_mutex_unlock(&door_key);
    if (result) sleep_ns(MILLISECOND);
  }
  return result == CUDA_ERROR_NOT_READY ? GW_STAYS_BUSY : result ? GW_DRIVER_FAILED : obstacle;
}

/* One block at a time, so that a new order is not kept waiting. The driver may wait for the
 * program's work before it unpins, so the blocks' lock is not held then. */
static bool give_back_host_pages(void) {
  bool gave = false;
  FOR_EACH_CARD(card) {
    int64_t keep = max_ns(order_for(card).keep, card->swapped);
    if (card->host <= keep) continue;
    pthread_mutex_lock(&door_key);
    drain_keep_contexts();
    blocks_lock();
    struct block *block = swap_is_exiting ? NULL : blocks;
    while (block && (block->card != card || !block->host.start || block->is_swapped))
      block = block->next;
    struct host_pages spare = block ? block->host : (struct host_pages){0};
    if (block) block->host = (struct host_pages){0};
    gave |= block != NULL;
    blocks_unlock();
    host_pages_drop(&spare, card);
    drain_let_contexts_go();
    pthread_mutex_unlock(&door_key);
  }
  return gave;
}

static void post(bool was_used, int obstacle) {
  charges_lock();
  charges_swapping.uses += was_used;
  charges_swapping.obstacle = (uint32_t)obstacle;
  charges_unlock_all();
}

static void *move(void *unused) {
  uint64_t arrivals = 0;
  int64_t failed_sum = 0;
  for (int obstacle = GW_NO_OBSTACLE; !swap_is_exiting;) {
    uint32_t nudges = link_nudges;
    struct asked asked = what_is_asked();
    if (asked.sum != failed_sum || (!asked.has_order && !asked.to_stop)) obstacle = GW_NO_OBSTACLE;
    bool acts = !obstacle && (asked.to_move || (asked.to_stop && !door_is_shut()));
    if (acts) {
      post(false, obstacle);
      obstacle = obey(asked);
      failed_sum = asked.sum;
      if (what_is_asked().sum != asked.sum) obstacle = GW_NO_OBSTACLE;
    }
    post(door_word / DOOR_ARRIVAL != arrivals || door_has_callers(), obstacle);
    arrivals = door_word / DOOR_ARRIVAL;
    if (acts) orders_call_agent();
    if (!acts && !give_back_host_pages()) link_await_nudge(nudges, HEARTBEAT);
  }
  return unused;
}

/* This runs before the driver's own teardown, which no move may meet. The wait is bounded, since a
 * signal handler may call exit in the midst of a wake-up. */
static void stop_moving(void) {
  swap_is_exiting = true;
  for (int64_t deadline = now_ns() + PATIENCE; now_ns() < deadline; sleep_ns(MILLISECOND)) {
    if (pthread_mutex_trylock(&door_key)) continue;
    pthread_mutex_unlock(&door_key);
    return;
  }
}

bool swap_start(void) {
  if (door_in_use || !driver.can_swap) return door_in_use;
  lock_take(&starting);
  charges_lock();
  charges_swapping.in_use = true;
  charges_unlock(NULL);
  if (!door_in_use && !atexit(stop_moving) && link_start_thread(move)) door_in_use = true;
  lock_drop(&starting);
  return door_in_use;
}

bool swap_is_on(struct card *card) {
  if (!(link_limits() & GW_HAS_SWAP)) return false;
  const struct pages *pages = link_pages;
  int gpu = pages_find_gpu(pages, &card->uuid);
  return gpu >= 0 && pages->limits->gpus[gpu].swap && regions_are_possible(card) && swap_start();
}

void swap_forget_mover(void) {
  lock_drop(&starting);
  is_reached_unseen = false;
}
