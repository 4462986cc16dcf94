/* Graphs, their executables, and the memory that their nodes allocate. */
#ifndef GPUWARDEN_SIM_GRAPH_H
#define GPUWARDEN_SIM_GRAPH_H

#include "driver.h"

typedef enum {
  NODE_KERNEL = 0,
  NODE_COPY = 1,
  NODE_FILL = 2,
  NODE_WAIT_EVENT = 6,
  NODE_ALLOCATION = 10,
  NODE_FREE = 11,
} NodeType;

struct Node {
  NodeType type;
  Op op; /* A fence, for an allocation or a free. */
  size_t local_bytes;
  Range range; /* Of size 1, for a free. */
  MemoryLocation location;
};

struct CUgraph_st {
  Node *nodes; /* In the order of capture, which respects every dependency. */
  size_t count, capacity;
  CUdevice device; /* Of its allocations. */
  Range addresses; /* Once capture has ended, just the chunks that its allocations use. */
  Ranges unfreed;  /* Only during capture. */
};

/* What an executable does to graph memory each time it runs. */
typedef struct {
  CUdevice device;
  Range addresses;
  Ranges left_unfreed;
  Ranges freed_for_others; /* The frees of allocations that other graphs made. */
  bool frees_on_relaunch;
} GraphFootprint;

/* capture.c */
CUgraph capture_graph(Capture *capture);
CUresult capture_add_node(CUstream stream, Node node);

/* graph_nodes.c */
/* Ends the placing of allocations, and gives back the addresses that none of them used. */
void graph_seal(CUgraph graph);
/* Whether any sealed graph allocates there. */
bool graph_is_sealed_address(CUdeviceptr address);
/* The footprint must be cleared afterwards, even if this fails. */
CUresult graph_footprint(const struct CUgraph_st *graph, GraphFootprint *footprint);
void graph_footprint_clear(GraphFootprint *footprint);

/* graph_memory.c */
CUresult graph_memory_reserve(const GraphFootprint *footprint);
/* Fails if the graph would allocate what is still live, or free what is not. */
CUresult graph_memory_check_launch(const GraphFootprint *footprint);
/* The memory stays in use until `end` is reached. */
CUresult graph_memory_launch(const GraphFootprint *footprint, Position end);
/* Whether the address is that of an allocation which a graph has made and left unfreed. */
bool graph_memory_is_live(CUdeviceptr address);
void graph_memory_free(CUdeviceptr address, Position position);

#endif
