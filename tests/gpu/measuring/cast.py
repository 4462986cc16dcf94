"""The workers of the scheduler's checks. They start together, and idle between their cases.

A worker's name is its load, and perhaps a suffix: `-paused` has no shim, `-mps` is a client of MPS,
`-outside` is no tenant, and a number is one more of the same.
"""

import importlib.util
import json
import time
from contextlib import suppress
from typing import NamedTuple

import pytest

from gpuwarden.bench.harness.mps import Mps, require_mps
from gpuwarden.bench.harness.processes import BenchError, UnavailableError, seconds_left
from gpuwarden.bench.harness.workers import dismiss
from gpuwarden.bench.loads import LOADS, PROGRAM

READY_SECONDS = 150  # Imports from a cold disk, side by side.
ANSWER_SECONDS = 8
MOST_STARTS = 2
SERVER = {"rate": 38.0, "tokens": 8, "layers": 16, "prompt_tokens": 64}


class Part(NamedTuple):
    place: str
    simulated: str | None  # What stands in for it on the simulator.
    packages: tuple[str, ...] = ()


def shape(name, *, simulated=True):
    place = f"gpu_loads.shapes:{name}"
    return Part(place, place if simulated else None)


STEADY = shape("Steady").place
PARTS = {
    "tune": Part("gpu_loads.models:Tune", STEADY, ("torch", "transformers")),
    "vision": Part("gpu_loads.models:Vision", STEADY, ("torch", "torchvision")),
    "decoder": Part("gpu_loads.models:Decoder", shape("Gappy").place, ("torch", "transformers")),
    "train": Part(LOADS["train"], STEADY, ("torch", "torchvision")),
    "profiled": Part("gpu_loads.profiled:Profiled", STEADY, ("torch", "torchvision")),
    "tiny": Part(LOADS["tiny"], shape("Tiny").place, ("torch",)),
    "serve": Part(LOADS["infer"], LOADS["requests"], ("torch",)),
    **{load: Part(LOADS[load], LOADS[load]) for load in ("deep", "graph")},
    **{load: shape(load.title()) for load in ("bursty", "uneven", "long", "flood", "capture")},
    **{load: shape(load.title(), simulated=False) for load in ("copy", "memset", "green")},
    **{load: Part(*[f"gpu_loads.lending:{load.title()}"] * 2) for load in ("lender", "borrower")},
    "ordered": Part(*["gpu_loads.ordered:Ordered"] * 2),
}


def load_of(name):
    return name.partition("-")[0]


def is_paused(name):
    return name.endswith("-paused")


def is_under_mps(name):
    return name.endswith("-mps")


def is_late(name):
    """It takes the card only for its first case: the card's memory would not hold everyone."""
    return load_of(name) == "long" or ("-" in name and bool(PARTS[load_of(name)].packages))


class Cast:
    def __init__(self, rig):
        self._rig, self._site = rig, rig.site
        self._workers, self._starts, self._failures = {}, {}, {}
        self.mps = Mps(self._site.scratch / "mps", self._site.environment)

    def __getitem__(self, name):
        return self._workers[name]

    def start(self, names):
        """One that fails here fails only the cases that need it."""
        began = time.monotonic()
        for name in names:
            with suppress(pytest.skip.Exception):  # Its own cases say so.
                self._spawn(name)
        self._prepare([name for name in self._workers if not is_late(name)])
        deadline = began + READY_SECONDS
        for worker in self._workers.values():  # Their imports would disturb the first cases.
            with suppress(BenchError):
                worker.expect("started", seconds_left(deadline))
        print(f"{len(self._workers)} workers started in {time.monotonic() - began:.0f} s")

    def call_up(self, names):
        """Have them ready. One that has died in an earlier case is started again, once."""
        for name in names:
            self._command(name)  # Skips the case before anyone is made ready for it.
        for name in names:
            if name not in self._failures and self[name].has_exited():
                if self._starts[name] < MOST_STARTS:
                    self._spawn(name)
                else:
                    self._failures[name] = f"{name} has died {MOST_STARTS} times"
        if failures := self._failures_of(names):
            raise BenchError(failures)
        if any(map(is_under_mps, names)) and not self.mps.was_started:
            self.mps.start()
        self._prepare([name for name in names if "ready" not in self[name].reports])
        if failures := self._failures_of(names):
            raise BenchError(failures)

    def replace(self, names):
        """End those that can be started again, so that their next case has a fresh tenant."""
        dismiss([self[name] for name in names if self._starts[name] < MOST_STARTS])

    def retire(self, names):
        dismiss([self._workers.pop(name) for name in names if name in self._workers])
        if not any(map(is_under_mps, self._workers)):
            self.mps.close()

    def close(self):
        self.retire(list(self._workers))

    def _failures_of(self, names):
        return "; ".join(self._failures[name] for name in names if name in self._failures)

    def _command(self, name):
        load = load_of(name)
        part = PARTS[load]
        if self._site.simulated:
            if not part.simulated or is_under_mps(name):
                pytest.skip("needs a real GPU")
        elif missing := [it for it in part.packages if not importlib.util.find_spec(it)]:
            pytest.skip(f"needs {' and '.join(missing)}")
        if is_under_mps(name):
            try:
                require_mps()
            except UnavailableError as error:
                pytest.skip(str(error))
        place = part.simulated if self._site.simulated else part.place
        return [*PROGRAM, place, json.dumps({"load": load, **SERVER})]

    def _spawn(self, name):
        options = None if name.endswith("-outside") else ["--no-shim"] * is_paused(name)
        variables = self.mps.variables if is_under_mps(name) else {}
        worker = self._rig.spawn(name, self._command(name), options, **variables)
        worker.timeout = ANSWER_SECONDS
        self._workers[name], self._starts[name] = worker, self._starts.get(name, 0) + 1

    def _prepare(self, names):
        deadline = time.monotonic() + READY_SECONDS
        for name in names:
            with suppress(BenchError):  # It fails again below.
                self[name].send("prepare")
        for name in names:
            try:
                self[name].expect("ready", seconds_left(deadline))
            except BenchError as error:
                self._failures[name] = str(error)
                print(f"\n{error}")
