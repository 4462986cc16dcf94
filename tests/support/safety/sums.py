"""A tenant whose result depends on every launch and on their order."""

import itertools
import struct
import time
from functools import partial
from pathlib import Path

import settling
from programs import MS, open_gpu
from rig import Job
from share.loads import Counter
from waiting import eventually

LAUNCHES, KERNEL_NS = 8, 2 * MS


def adds_up(counter_path: str, device: int = 0) -> None:
    """Counts each round that comes out right, and exits at one that does not."""
    completed = Counter(counter_path).nanoseconds
    cuda, _ = open_gpu(device)
    accumulate, cell = cuda.kernel("accumulate"), cuda.allocate(8)
    cuda.write(cell, bytes(8))
    values, expected = itertools.count(1), 0
    print("ready")
    while True:
        for value in itertools.islice(values, LAUNCHES):
            cuda.launch(accumulate, cell, value, KERNEL_NS)
            expected = (expected * 31 + value) % 2**64
        cuda.synchronize()
        assert struct.unpack("Q", cuda.read(cell, 8)) == (expected,)
        completed.value += LAUNCHES * KERNEL_NS


class Adder:
    """A process in `adds_up`. `start` is given that function and its first argument."""

    def __init__(self, path: Path, start) -> None:
        self.name, self.work = path.name, Counter(path)
        self.job: Job = start(adds_up, self.work.path)
        self.pid = self.job.pid


def all_run_in_time(adders: list[Adder], since: float, within: float = 2) -> None:
    """Two more rounds each, since the first may have been past its last fence already."""
    goals = {adder: adder.work.seconds() + 1.5 * LAUNCHES * KERNEL_NS / 1e9 for adder in adders}

    def behind() -> list[str]:
        return [adder.name for adder, goal in goals.items() if adder.work.seconds() < goal]

    eventually(lambda: not behind(), since + within - time.monotonic(), explain=behind)


def settle_at(shares: list[int], *tenants: list[Adder]) -> None:
    """By the work that the processes of each complete."""

    def completed() -> list[float]:
        return [sum(adder.work.seconds() for adder in adders) for adders in tenants]

    settling.settles(partial(settling.measure, completed), shares, within=4, seconds=0.6)
