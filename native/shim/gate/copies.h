/* Tells copies within a card, which occupy it as kernels do, from transfers, which do not. */
#ifndef GPUWARDEN_COPIES_H
#define GPUWARDEN_COPIES_H

#include "gate.h"

/* In each, `blocks` is true of the forms that are not asynchronous. */
struct launch copies_fill(CUstream stream, bool blocks, size_t bytes);
struct launch copies_within(CUstream stream, bool blocks, size_t bytes);
struct launch copies_transfer(CUstream stream, bool blocks);
struct launch copies_to_host(CUstream stream, bool blocks, const void *target);
struct launch copies_between(CUstream stream, bool blocks, CUdeviceptr target, CUdeviceptr source,
                             size_t bytes);
struct launch copies_2d(CUstream stream, bool blocks, const CUDA_MEMCPY2D *copy);
struct launch copies_3d(CUstream stream, bool blocks, const CUDA_MEMCPY3D *copy);
struct launch copies_batch(CUstream stream, bool blocks, const CUdeviceptr *targets,
                           const CUdeviceptr *sources, const size_t *sizes, size_t count);

#endif
