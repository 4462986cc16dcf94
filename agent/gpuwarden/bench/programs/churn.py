"""Usage: churn.py torch|jax|cupy REPORT_FILE. Runs a framework's allocator into its limit.

Commands, and the report that answers each: `prepare` (ready), and `churn CEILING_MIB` (churned),
which grows until it is refused, frees a random part, and does so again. It stops at the ceiling
even if it is never refused.
"""

import math
import os
import random
import sys
import time
from typing import Any

from gpuwarden.bench.programs.channel import Channel

# Sizes are counted in 32-bit cells.
CELLS_PER_MIB = 1 << 18
SMALLEST, LARGEST = CELLS_PER_MIB // 16, 1024 * CELLS_PER_MIB
# Longer than the agent takes to notice an overrun, so that a kill has its chance.
LINGER_SECONDS = 0.3


class Allocator:
    version: str
    rounds = 4
    # After a refusal it goes on with smaller blocks, down to this size, to reach the very top.
    finest = CELLS_PER_MIB

    def warm_up(self) -> None:
        """Load the kernels while there is room for them."""
        for cells in (SMALLEST + 1, CELLS_PER_MIB, LARGEST):
            self.ends(self.filled(cells, 1))

    def mode(self) -> str | None:
        """Which allocator is really in use, if the framework can say."""
        return None

    def filled(self, cells: int, tag: int) -> Any:
        """A block that a kernel fills with the tag, or None if memory has run out."""
        raise NotImplementedError

    def ends(self, block: Any) -> set[int]:
        return {int(block[0]), int(block[-1])}


class Torch(Allocator):
    def __init__(self) -> None:
        import torch

        self.torch, self.version = torch, str(torch.__version__)

    def mode(self) -> str:
        if (backend := self.torch.cuda.get_allocator_backend()) != "native":
            return str(backend)
        segments = self.torch.cuda.memory_snapshot()
        return "expandable" if any(each["is_expandable"] for each in segments) else "default"

    def filled(self, cells: int, tag: int) -> Any:
        try:
            return self.torch.full((cells,), tag, dtype=self.torch.int32, device="cuda")
        except self.torch.OutOfMemoryError:
            return None


class CuPy(Allocator):
    def __init__(self) -> None:
        import cupy

        self.cupy, self.version = cupy, cupy.__version__

    def filled(self, cells: int, tag: int) -> Any:
        try:
            return self.cupy.full(cells, tag, dtype="int32")
        except self.cupy.cuda.memory.OutOfMemoryError:
            return None


class Jax(Allocator):
    """Each size is a compilation, so sizes are rounded down to a power of two."""

    sizes = tuple(CELLS_PER_MIB << power for power in range(11))

    def __init__(self) -> None:
        import jax

        self.version = jax.__version__
        self.fill = jax.jit(lambda cells, tag: jax.numpy.full(cells, tag), static_argnums=0)
        self.pick = jax.jit(lambda block: (block[0], block[-1]))
        if os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR") != "platform":
            # Its pool waits 10 s before each refusal.
            self.rounds, self.finest = 1, LARGEST

    def warm_up(self) -> None:
        for cells in self.sizes:
            self.ends(self.filled(cells, 1))

    def filled(self, cells: int, tag: int) -> Any:
        size = max((size for size in self.sizes if size <= cells), default=self.sizes[0])
        try:
            return self.fill(size, tag).block_until_ready()
        except (RuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
                return None
            raise

    def ends(self, block: Any) -> set[int]:
        return set(map(int, self.pick(block)))


class Heap:
    def __init__(self, allocator: Allocator, ceiling_mib: int) -> None:
        self.allocator = allocator
        self.ceiling = ceiling_mib * CELLS_PER_MIB
        self.random = random.Random(0)
        self.blocks: dict[int, Any] = {}
        self.held = self.tag = 0

    def take(self, cells: int) -> bool:
        self.tag += 1
        if (block := self.allocator.filled(cells, self.tag)) is None:
            return False
        self.blocks[self.tag] = block
        self.held += len(block)
        return True

    def grow(self) -> bool:
        """Return whether an allocation was refused."""
        largest = LARGEST
        while largest >= self.allocator.finest and self.held < self.ceiling:
            cells = int(math.exp(self.random.uniform(math.log(SMALLEST), math.log(largest))))
            if not self.take(cells):
                largest = cells // 2
        return largest < LARGEST

    def free_a_part(self) -> None:
        count = int(len(self.blocks) * self.random.uniform(0.3, 0.8))
        for tag in self.random.sample(sorted(self.blocks), count):
            self.held -= len(self.blocks.pop(tag))

    def is_intact(self) -> bool:
        return all(self.allocator.ends(block) == {tag} for tag, block in self.blocks.items())


def churn(allocator: Allocator, ceiling_mib: int) -> dict[str, object]:
    heap = Heap(allocator, ceiling_mib)
    refused, held_mib = [], []
    for _ in range(allocator.rounds):
        refused.append(heap.grow())
        held_mib.append(heap.held // CELLS_PER_MIB)
        time.sleep(LINGER_SECONDS)
        heap.free_a_part()
    usable = heap.take(64 * CELLS_PER_MIB) and heap.is_intact()
    return {"refused": refused, "held_mib": held_mib, "usable": usable}


def main() -> None:
    channel = Channel()
    allocator = {"torch": Torch, "jax": Jax, "cupy": CuPy}[sys.argv[1]]()
    channel.greet(version=allocator.version)
    while command := channel.receive():
        match command:
            case ["prepare"]:
                allocator.warm_up()
                channel.report("ready", mode=allocator.mode())
            case ["churn", ceiling_mib]:
                channel.report("churned", **churn(allocator, int(ceiling_mib)))
            case _:
                sys.exit(f"unknown command: {command}")


if __name__ == "__main__":
    main()
