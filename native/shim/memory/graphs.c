/* Graphs with allocation nodes. Each takes its memory from the card's graph store. */
#include <stdlib.h>

#include "accounts/slice.h"
#include "memory.h"
#include "swap/swap.h"

enum { NEVER_RUN, HAS_RUN };

/* By executable: the most that it can need, and on which card. */
static struct table footprints;

/* Nodes whose lifetimes do not overlap share addresses, so the chunks touched are the peak. */
static void survey(CUgraph graph, struct table *chunks, CUdevice *device) {
  size_t count = 0;
  if (DRIVER_TRY(cuGraphGetNodes, graph, NULL, &count) || !count) return;
  CUgraphNode *nodes = calloc(count, sizeof *nodes);
  if (!nodes || driver.cuGraphGetNodes(graph, nodes, &count)) count = 0;
  for (size_t i = 0; i < count; i++) {
    int type;
    CUgraph child;
    CUDA_MEM_ALLOC_NODE_PARAMS node;
    if (DRIVER_TRY(cuGraphNodeGetType, nodes[i], &type)) continue;
    if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
        !DRIVER_TRY(cuGraphChildGraphNodeGetGraph, nodes[i], &child)) {
      survey(child, chunks, device);
    }
    if (type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) continue;
    if (DRIVER_TRY(cuGraphMemAllocNodeGetParams, nodes[i], &node) || !node.bytesize) continue;
    CUdevice place = device_at(node.poolProps.location);
    if (place < 0) continue;
    if (*device < 0) *device = place;
    if (*device != place) continue; /* NVML will show it as overhead. */
    uint64_t last = (node.dptr + node.bytesize - 1) >> CHUNK_SHIFT;
    for (uint64_t chunk = node.dptr >> CHUNK_SHIFT; chunk <= last; chunk++) {
      table_put(chunks, (struct entry){.key = chunk});
    }
  }
  free(nodes);
}

static struct entry footprint_of(CUgraph graph) {
  if (!driver.complete || !graph) return (struct entry){0};
  struct table chunks = {0};
  CUdevice device = -1;
  int mode = driver_relax();
  survey(graph, &chunks, &device);
  driver_restore(mode);
  free(chunks.entries);
  return (struct entry){.size = (int64_t)chunks.count * CHUNK_BYTES, .card = charges_card(device)};
}

CUresult graphs_instantiated(CUresult result, const CUgraphExec *executable, CUgraph graph) {
  if (result != CUDA_SUCCESS) return result;
  struct entry footprint = footprint_of(graph), stale;
  footprint.key = (uintptr_t)*executable;
  charges_lock();
  table_take(&footprints, footprint.key, &stale);
  if (footprint.card && table_put(&footprints, footprint)) graph_store_in_use = true;
  charges_unlock(NULL);
  return overhead_changed(result);
}

/* An update keeps the kinds of its nodes, so a graph with no allocations gains none. */
CUresult graphs_updated(CUresult result, CUgraphExec executable, CUgraph graph) {
  charges_lock();
  bool allocates = table_find(&footprints, (uintptr_t)executable);
  charges_unlock(NULL);
  return allocates ? graphs_instantiated(result, &executable, graph) : result;
}

CUresult graphs_destroy(CUgraphExec executable) {
  struct entry unused;
  charges_lock();
  table_take(&footprints, (uintptr_t)executable, &unused);
  charges_unlock(NULL);
  return driver.cuGraphExecDestroy(executable);
}

/* A graph that has run before is taken to find its memory again, unless the store has shrunk. */
static int64_t expected_growth(const struct entry *footprint) {
  charges_lock();
  int64_t stored = footprint->kind == HAS_RUN ? footprint->card->graphed : 0;
  charges_unlock(NULL);
  return max_ns(footprint->size - stored, 0);
}

static bool reserve_footprint(const struct entry *footprint, CUstream stream,
                              struct pending_allocation *pending) {
  *pending = (struct pending_allocation){footprint->card, expected_growth(footprint), false};
  if (!pending->bytes || slice_try(pending)) return true;
  /* It would have reused the memory of the graphs before it on the stream, so wait for that. */
  if (stream) frees_note(stream);
  room_reclaim(pending->card);
  pending->bytes = footprint->size;
  return room_reserve(pending);
}

bool graphs_reserve(CUgraphExec executable, CUstream stream, struct pending_allocation *pending) {
  if (!graph_store_in_use) return true;
  charges_lock();
  const struct entry *found = table_find(&footprints, (uintptr_t)executable);
  struct entry footprint = found ? *found : (struct entry){0};
  charges_unlock(NULL);
  return !footprint.card || driver_is_capturing(stream) ||
         reserve_footprint(&footprint, stream, pending);
}

/* The parameters of an instantiation begin with its flags. */
bool graphs_reserve_upload(CUgraph graph, const void *parameters,
                           struct pending_allocation *pending) {
  const uint64_t *flags = parameters;
  if (!flags || !(*flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)) return true;
  struct entry footprint = footprint_of(graph);
  return !footprint.card || reserve_footprint(&footprint, NULL, pending);
}

CUresult graphs_settle(CUgraphExec executable, const struct pending_allocation *pending,
                       CUresult result) {
  if (!pending->card) return result;
  charges_lock();
  struct entry *footprint = table_find(&footprints, (uintptr_t)executable);
  if (footprint && result == CUDA_SUCCESS) footprint->kind = HAS_RUN;
  if (graph_store_restate(pending->card)) charges_doubt(pending->card, 0);
  charges_release(pending);
  charges_unlock(pending->card);
  return slice_answered(pending->card, result);
}

CUresult graphs_upload(CUgraphExec executable, CUstream stream) {
  struct pending_allocation pending = {0};
  if (!graphs_reserve(executable, stream, &pending)) return CUDA_ERROR_OUT_OF_MEMORY;
  return graphs_settle(executable, &pending, TOUCHING(driver.cuGraphUpload(executable, stream)));
}

void graphs_forget_all(void) {
  footprints = (struct table){0};
  graph_store_in_use = false;
}
