"""Usage: triton_load.py REPORT_FILE. A hand-written Triton kernel; see exact_load.py."""

import torch
import triton
import triton.language as tl

from gpuwarden.bench.programs.exact_load import (
    CELLS,
    INCREMENT,
    MASK,
    MULTIPLIER,
    SAMPLE_STRIDE,
    ExactLoad,
    serve,
)

BLOCK = 2048


# Triton gives annotations a meaning of its own.
@triton.jit  # type: ignore[untyped-decorator]
def stir(values, multiplier, increment, mask, block: tl.constexpr):  # type: ignore[no-untyped-def]
    cells = values + tl.program_id(0) * block + tl.arange(0, block)
    tl.store(cells, (tl.load(cells) * multiplier + increment) & mask)


class Triton(ExactLoad):
    launches = 75

    def reset(self) -> None:
        self.values = torch.arange(CELLS, dtype=torch.int32, device="cuda")
        self.values &= MASK

    def step(self) -> None:
        for _ in range(self.launches):
            stir[(CELLS // BLOCK,)](self.values, MULTIPLIER, INCREMENT, MASK, block=BLOCK)
        torch.cuda.current_stream().synchronize()

    def output(self) -> list[int]:
        return list(self.values[::SAMPLE_STRIDE].tolist())


if __name__ == "__main__":
    serve(Triton, triton.__version__)
