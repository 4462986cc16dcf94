"""As probe.c, through Numba, which chooses among the driver's calls by which names exist."""

import select
import sys

import pynvml
from numba import cuda


@cuda.jit
def count(cells):
    cells[0] += 1


def result_of_asking(size):
    try:
        cuda.device_array(size, "uint8")
    except Exception as error:  # Its type depends on Numba's bindings.
        if "CUDA_ERROR_OUT_OF_MEMORY" not in str(error):
            raise
        return 2
    return 0


pynvml.nvmlInit()
by_nvml = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).total
by_cuda = cuda.current_context().get_memory_info().total
results = result_of_asking(6 << 30), result_of_asking(64 << 20)
cells, launches = cuda.to_device([0]), 1
count[1, 1](cells)
print(by_cuda >> 20, by_nvml >> 20, *results, flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    count[1, 1](cells)
    cuda.synchronize()
    launches += 1
if cells.copy_to_host()[0] != launches:
    sys.exit("a launch was lost or repeated")
