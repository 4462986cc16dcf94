/* A graph's nodes, and the addresses that its allocations get at capture. */
#include "graph.h"

static Ranges sealed_addresses; /* Of every graph so far, since one may free what another made. */

static bool is_own(const struct CUgraph_st *graph, CUdeviceptr address) {
  return address - graph->addresses.start < graph->addresses.size;
}

bool graph_is_sealed_address(CUdeviceptr address) {
  return ranges_holding(&sealed_addresses, address, 1);
}

void graph_seal(CUgraph graph) {
  ranges_clear(&graph->unfreed);
  if (!graph->addresses.start) return;
  uint64_t end = graph->addresses.start;
  for (size_t i = 0; i < graph->count; i++) {
    const Node *node = &graph->nodes[i];
    if (node->type == NODE_ALLOCATION) end = MAX(end, range_end(&node->range));
  }
  graph->addresses.size = round_up(end - graph->addresses.start, CHUNK_BYTES);
  addresses_shrink(graph->addresses.start, graph->addresses.size);
  if (graph->addresses.size) ranges_add(&sealed_addresses, graph->addresses);
}

CUresult graph_footprint(const struct CUgraph_st *graph, GraphFootprint *footprint) {
  *footprint = (GraphFootprint){.device = graph->device, .addresses = graph->addresses};
  Ranges *unfreed = &footprint->left_unfreed, *others = &footprint->freed_for_others;
  for (size_t i = 0; i < graph->count; i++) {
    const Node *node = &graph->nodes[i];
    if (node->type != NODE_ALLOCATION && node->type != NODE_FREE) continue;
    bool is_local = is_own(graph, node->range.start);
    if (node->type == NODE_FREE && is_local) {
      ranges_remove(unfreed, ranges_starting_at(unfreed, node->range.start));
    } else if (!is_local && ranges_starting_at(others, node->range.start)) {
      return CUDA_ERROR_INVALID_VALUE;
    } else if (!ranges_add(is_local ? unfreed : others, node->range)) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
  }
  return CUDA_SUCCESS;
}

void graph_footprint_clear(GraphFootprint *footprint) {
  ranges_clear(&footprint->left_unfreed);
  ranges_clear(&footprint->freed_for_others);
}

CUresult cuGraphGetNodes(CUgraph graph, Node **nodes, size_t *count) {
  ENTER();
  if (!graph || !count) return CUDA_ERROR_INVALID_VALUE;
  for (size_t i = 0; nodes && i < *count; i++) {
    nodes[i] = i < graph->count ? &graph->nodes[i] : NULL;
  }
  *count = nodes ? MIN(*count, graph->count) : graph->count;
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(Node *node, int *type) {
  ENTER();
  if (!node || !type) return CUDA_ERROR_INVALID_VALUE;
  *type = node->type;
  return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(Node *node, AllocationNodeParameters *parameters) {
  ENTER();
  if (!node || !parameters || node->type != NODE_ALLOCATION) return CUDA_ERROR_INVALID_VALUE;
  *parameters = (AllocationNodeParameters){
      .properties = {.type = ALLOCATION_PINNED, .location = node->location},
      .size = node->range.size,
      .address = node->range.start,
  };
  return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(Node *node, CUdeviceptr *address) {
  ENTER();
  if (!node || !address || node->type != NODE_FREE) return CUDA_ERROR_INVALID_VALUE;
  *address = node->range.start;
  return CUDA_SUCCESS;
}
