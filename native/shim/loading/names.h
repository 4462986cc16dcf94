/* The names by which the auditor, the fronts and the shim find each other. */
#ifndef GPUWARDEN_NAMES_H
#define GPUWARDEN_NAMES_H

#define SHIM_FILE "libgpuwarden-shim.so"
#define AUDITOR_FILE "libgpuwarden-audit.so"
#define CUDA_FRONT_FILE "libgpuwarden-cuda.so"
#define NVML_FRONT_FILE "libgpuwarden-nvml.so"

/* What a front is linked to. No file has these names: the auditor answers with the driver's. */
#define REAL_CUDA "libgpuwarden-real-cuda.so"
#define REAL_NVML "libgpuwarden-real-nvml.so"

#endif
