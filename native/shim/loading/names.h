/* The names by which the auditor, the fronts and the shim find each other. */
#ifndef GPUWARDEN_NAMES_H
#define GPUWARDEN_NAMES_H

#define SHIM_FILE "libgpuwarden-shim.so"
#define AUDITOR_FILE "libgpuwarden-audit.so"
#define CUDA_FRONT_FILE "libgpuwarden-cuda.so"
#define NVML_FRONT_FILE "libgpuwarden-nvml.so"

/* What a front is linked to. The auditor answers with the driver, or else a link in HOST_REAL does.
 */
#define REAL_CUDA "libgpuwarden-real-cuda.so"
#define REAL_NVML "libgpuwarden-real-nvml.so"

/* Where `install --host` keeps its links. See systemd/follow-driver. */
#define HOST_FRONTS GW_INSTALLED "/host/glibc-hwcaps/x86-64-v2/"
#define HOST_SHIM GW_INSTALLED "/current/" SHIM_FILE
#define HOST_REAL GW_INSTALLED "/host/real/"

#endif
