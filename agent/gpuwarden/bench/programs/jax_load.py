"""Usage: jax_load.py REPORT_FILE. A chain of reductions under jax.jit; see exact_load.py."""

import jax
import jax.numpy as jnp

from gpuwarden.bench.programs.exact_load import CELLS, SIDE, ExactLoad, fold, serve


class Jax(ExactLoad):
    calls = 12

    def __init__(self) -> None:
        self.table = (jnp.arange(CELLS, dtype=jnp.int32) % 65521).reshape(SIDE, SIDE)
        self.fold = jax.jit(lambda table, vector: fold(table, vector) + 1)

    def reset(self) -> None:
        self.vector = jnp.arange(SIDE, dtype=jnp.int32)

    def step(self) -> None:
        for _ in range(self.calls):
            self.vector = self.fold(self.table, self.vector)
        self.vector.block_until_ready()

    def output(self) -> list[int]:
        return list(self.vector.tolist())


if __name__ == "__main__":
    serve(Jax, jax.__version__)
