/* What the gate, the memory cap and swap do when an agent answers, and when the process forks. */
#include "calls.h"
#include "gate/context.h"
#include "gate/keeper.h"
#include "gate/owner.h"
#include "link.h"
#include "loading.h"
#include "memory/memory.h"
#include "memory/pools.h"
#include "swap/drain.h"
#include "swap/pool_cache.h"
#include "swap/swap.h"

/* The parent's tables are leaked: another of its threads may have been changing them. */
static void forget_parent(void) {
  context_forget_all();
  keeper_forget();
  owner_forget();
  charges_forget_all();
  allocations_forget_all();
  frees_forget_all();
  vmm_forget_all();
  pools_forget_all();
  graphs_forget_all();
  contexts_forget_all();
  door_forget();
  drain_forget_all();
  blocks_forget_all();
  regions_forget_all();
  pool_cache_forget_all();
  swap_forget_handles();
  swap_forget_mover();
  swap_ipc_forget();
}

static void welcomed(void) {
  owner_take_slot(link_pages);
  charges_doubt_all(); /* This also posts them to the new pages. */
  calls_post(calls_made);
  loading_welcomed();
}

__attribute__((constructor)) static void listen_to_link(void) {
  static const struct link_listener listener = {welcomed, forget_parent};
  link_listener = &listener;
}
