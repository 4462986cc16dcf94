/* What the programs that nvcc builds share. */
#pragma once

#include <cuda_runtime.h>

#include <string>

#include "channel.h"

#ifndef CUDA_API_PER_THREAD_DEFAULT_STREAM
#error "Build with --default-stream per-thread."
#endif

#define MUST(call) must(call, #call)

static inline void must(cudaError_t status, const char *call) {
  if (status) fail("%s failed: %s", call, cudaGetErrorName(status));
}

static inline void greet_as_nvcc(const char *report_file) {
  auto version = std::to_string(__CUDACC_VER_MAJOR__) + "." + std::to_string(__CUDACC_VER_MINOR__);
  greet(report_file, version.c_str());
}
