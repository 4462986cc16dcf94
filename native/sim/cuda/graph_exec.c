/* Instantiating, uploading and launching graphs. */
#include <stdlib.h>

#include "graph.h"

enum { AUTO_FREE_ON_LAUNCH = 1 };

struct CUgraphExec_st {
  GraphFootprint footprint;
  size_t local_bytes; /* The most that one of its kernels needs. */
  size_t count;
  Op ops[];
};

static void delete_executable(CUgraphExec executable) {
  graph_footprint_clear(&executable->footprint);
  free(executable);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *created, CUgraph graph,
                                     unsigned long long flags) {
  ENTER();
  if (!created || !graph) return CUDA_ERROR_INVALID_VALUE;
  CUgraphExec executable = calloc(1, sizeof *executable + graph->count * sizeof(Op));
  if (!executable) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = graph_footprint(graph, &executable->footprint);
  if (result != CUDA_SUCCESS) {
    delete_executable(executable);
    return result;
  }
  executable->footprint.frees_on_relaunch = flags & AUTO_FREE_ON_LAUNCH;
  executable->count = graph->count;
  for (size_t i = 0; i < graph->count; i++) {
    executable->ops[i] = graph->nodes[i].op;
    executable->local_bytes = MAX(executable->local_bytes, graph->nodes[i].local_bytes);
  }
  *created = executable;
  return CUDA_SUCCESS;
}

static CUresult resolve(CUgraphExec executable, CUstream *stream) {
  if (!executable) return CUDA_ERROR_INVALID_VALUE;
  return stream_resolve_uncaptured(stream);
}

static CUresult upload(CUgraphExec executable, CUstream stream) {
  TRY(limits_fit_stack(stream->context, executable->local_bytes));
  return graph_memory_reserve(&executable->footprint);
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
  ENTER();
  TRY(resolve(executable, &stream));
  return upload(executable, stream);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER();
  TRY(resolve(executable, &stream));
  TRY(graph_memory_check_launch(&executable->footprint));
  TRY(upload(executable, stream));
  /* Recorded first, because submitting may drop the lock and let in a trim or a destroy. */
  Position end;
  TRY(stream_mark(stream, &end));
  end.count += executable->count;
  TRY(graph_memory_launch(&executable->footprint, end));
  return stream_submit(stream, executable->ops, executable->count, NULL);
}

/* Its addresses are never reused, since its executables and its allocations may outlive it. */
CUresult cuGraphDestroy(CUgraph graph) {
  ENTER();
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  free(graph->nodes);
  free(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER();
  if (!executable) return CUDA_ERROR_INVALID_VALUE;
  delete_executable(executable);
  return CUDA_SUCCESS;
}
