"""Tenants whose kernels spin for each other, as the ranks of an all-reduce do.

Flags are common to all cards, so each job under one simulator needs a `job` number of its own.
"""

import subprocess
import time
from itertools import count

from programs import MS, US, open_gpu, python_call
from share.loads import Counter

STEP_NS = 3 * MS
STEPS_PER_WAIT = 4


def _run_ranks(ranks: tuple[int, ...], device: int, job: int, path: str, stalls: bool) -> None:
    cuda, spin = open_gpu(device)
    wait, release = cuda.kernel("wait_flag"), cuda.kernel("set_flag")
    streams = {me: cuda.create_stream() for me in ranks}
    completed = Counter(path).nanoseconds
    print("ready")
    for step in count(1):
        if stalls and 0 in ranks and step < 10:  # As for its data, while the other rank spins.
            time.sleep(0.15)
        flags = job << 32 | 2 * step
        for me, stream in streams.items():
            cuda.launch(spin, STEP_NS, stream=stream)
            cuda.launch(release, flags + me, stream=stream)
            cuda.launch(wait, flags + 1 - me, stream=stream)
        if step % STEPS_PER_WAIT == 0:
            cuda.synchronize()
            if 0 in ranks:
                completed.value = step * STEP_NS


def one(me: int, device: int, job: int, path: str, stalls: bool = False) -> None:
    """Compute and meet the other rank, for ever. Rank 0 counts its completed work in `path`."""
    _run_ranks((me,), device, job, path, stalls)


def on_two_streams(job: int, path: str) -> None:
    _run_ranks((0, 1), 0, job, path, stalls=False)


def in_two_processes(devices: tuple[int, int], job: int, path: str, stalls: bool = False) -> None:
    commands = (python_call(one, *rank, job, path, stalls) for rank in enumerate(devices))
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    for rank in ranks:
        rank.stdout.readline()
        rank.stdout.readline()
    print("ready")
    ranks[0].wait()


def spins_until_a_later_launch(job: int, launches_between: int) -> None:
    cuda, spin = open_gpu()
    wait, release = cuda.kernel("wait_flag"), cuda.kernel("set_flag")
    first, second = cuda.create_stream(), cuda.create_stream()
    print("ready")
    for flag in range(job << 32, (job << 32) + 4):
        cuda.launch(wait, flag, stream=first)
        for _ in range(launches_between):
            cuda.launch(spin, 200 * US, stream=first)
        cuda.launch(release, flag, stream=second)
        cuda.synchronize()
