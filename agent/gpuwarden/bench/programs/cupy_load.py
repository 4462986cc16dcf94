"""Usage: cupy_load.py REPORT_FILE. Kernels that CuPy compiles as it goes; see exact_load.py."""

import cupy

from gpuwarden.bench.programs.exact_load import CELLS, MASK, SAMPLE_STRIDE, ExactLoad, serve, stir


class CuPy(ExactLoad):
    stirs = 15

    def reset(self) -> None:
        self.values = cupy.arange(CELLS, dtype="int32")
        self.values &= MASK

    def step(self) -> None:
        for _ in range(self.stirs):
            stir(self.values)
        cupy.cuda.get_current_stream().synchronize()

    def output(self) -> list[int]:
        return list(self.values[::SAMPLE_STRIDE].tolist())


if __name__ == "__main__":
    serve(CuPy, cupy.__version__)
