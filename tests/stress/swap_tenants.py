"""The tenants of a soak's swap card, and what they can fail on."""

import itertools
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from ctypes import sizeof
from dataclasses import dataclass, field
from pathlib import Path

from gpuwarden.control.swap.state import LEFT_ALONE_FOR
from gpuwarden.enforce.contract import COUNTERS_NAME, PROCESS_SLOTS, Counters, ProcessSlot
from gpuwarden.host import cgroupfs
from gpuwarden.sim import SimulatedGpu
from rig import MOUNTS, Rig, inside
from stress import swap_worker
from stress.checks import Checks

# Beside the agent's margin there are 58 MiB, and a move takes up to half a second.
CARD = SimulatedGpu(256 + 58, context_mib=4, contents=True, link_gbps=0.03)
SWAP_CAP_MIB, SWAP_MIB, PLAIN_CAP_MIB, PLAIN_MIB = 40, 16, 16, 4
SWAP_KINDS = {
    "swap": "",
    "share": "cores = 30",
    "high": 'priority = "high"',
    "low": 'priority = "low"',
    "request": 'memory_request = "9Mi"',
}
ENDS = {
    swap_worker.WRONG_BYTE: "wrong byte",
    swap_worker.CUDA_ERROR: "CUDA error",
    -signal.SIGKILL: "wrong kill",
    -signal.SIGTERM: "wrong kill",
}


def rules(rig: Rig) -> str:
    swap = f'swap = true\nmemory = "{SWAP_CAP_MIB}Mi"\n'
    limits = {kind: swap + more for kind, more in SWAP_KINDS.items()}
    return "".join(
        f'[[tenant]]\ncgroup = "{rig.cgroup()}/{kind}-*"\n{text}\n'
        for kind, text in (limits | {"plain": f'memory = "{PLAIN_CAP_MIB}Mi"'}).items()
    )


@dataclass(eq=False)
class Worker:
    process: subprocess.Popen
    path: Path
    since: float = field(default_factory=time.monotonic)  # when it was started, or last continued
    judged: float = 0  # its last refusal that was

    def report(self) -> tuple[int, float, float, float]:
        return swap_worker.REPORT.unpack(self.path.read_bytes())

    def waited(self) -> float:
        return time.monotonic() - max(self.report()[1], self.since)


@dataclass(eq=False)
class SwapTenant:
    name: str
    kind: str
    gpu: int
    workers: list[Worker]
    stopped_until: float = 0

    def signal(self, number: int) -> None:
        for worker in self.workers:
            worker.process.send_signal(number)

    def move(self) -> str | None:
        """Whether its memory is on its way "out" or "in", by the newest agent's counters."""
        with suppress(OSError, ValueError, IndexError):
            links = Path(f"/proc/{self.workers[0].process.pid}/fd").iterdir()
            ours = [link for link in links if COUNTERS_NAME in os.path.realpath(link)]
            with max(ours, key=lambda link: link.stat().st_ino).open("rb") as file:
                file.seek(Counters.slots.offset + self.gpu * PROCESS_SLOTS * sizeof(ProcessSlot))
                for slot in (ProcessSlot * 2).from_buffer_copy(file.read(2 * sizeof(ProcessSlot))):
                    if slot.swap.leaving or slot.swap.returning:
                        return "out" if slot.swap.leaving else "in"
        return None


class SwapTenants:
    """Whoever starts them keeps what cannot move so small that each could always have its room."""

    def __init__(self, rig: Rig, checks: Checks, folder: Path, patience: float) -> None:
        self._rig, self._checks, self._folder = rig, checks, folder
        self.patience, self._numbers = patience, itertools.count()
        self._excused_until = -math.inf
        self.all: list[SwapTenant] = []
        self.longest_wait, self.rounds, self.excused_refusals = 0.0, 0, 0

    def start(self, kind: str, routes: list[str], rest: float, seed: int, gpu: int) -> SwapTenant:
        """One process for each route. They halve the tenant's memory if there are two."""
        rig, name = self._rig, f"{kind}-{next(self._numbers)}"
        cap, mib = (PLAIN_CAP_MIB, PLAIN_MIB) if kind == "plain" else (SWAP_CAP_MIB, SWAP_MIB)
        variables = rig.simulator.environment() | rig.shim()
        tenant = SwapTenant(name, kind, gpu, [])
        for number, route in enumerate(routes):
            path = self._folder / f"{name}.{number}"
            path.write_bytes(bytes(swap_worker.REPORT.size))
            arguments = map(str, (path, route, seed + number, cap, mib // len(routes), rest))
            with path.with_name(f"{path.name}.out").open("w") as log:
                process = subprocess.Popen(
                    [*inside(rig.cgroup(name)), sys.executable, swap_worker.__file__, *arguments],
                    env=rig.environment | variables | {"CUDA_VISIBLE_DEVICES": str(gpu)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            rig.adopt(process)
            tenant.workers.append(Worker(process, path))
        self.all.append(tenant)
        return tenant

    def kill(self, tenant: SwapTenant, count: int | None = None) -> None:
        """All of its processes, or only so many."""
        self.watch()  # It may have died already, and wrongly.
        for worker in tenant.workers[:count]:
            worker.process.kill()
            worker.process.wait(10)
            self.rounds += worker.report()[0]
            tenant.workers.remove(worker)
        if not tenant.workers:
            self.all.remove(tenant)
            cgroupfs.remove_empty(MOUNTS.folder(self._rig.cgroup(tenant.name)))

    def stop(self, tenant: SwapTenant, seconds: float, *, is_passed_over: bool) -> None:
        """One that is passed over counts as unmovable for a time, so refusals are then right."""
        tenant.signal(signal.SIGSTOP)
        tenant.stopped_until = time.monotonic() + seconds
        if is_passed_over:
            self._excused_until = tenant.stopped_until + LEFT_ALONE_FOR

    def resume(self, tenant: SwapTenant) -> None:
        tenant.signal(signal.SIGCONT)
        tenant.stopped_until = 0
        for worker in tenant.workers:
            worker.since = time.monotonic()

    def watch(self) -> None:
        for tenant in self.all:
            for worker in list(tenant.workers):
                if (code := worker.process.poll()) is not None:
                    said = worker.path.with_name(f"{worker.path.name}.out").read_text()
                    self._checks.fail(ENDS.get(code, "crash"), tenant.name, f"{code}: {said}")
                    tenant.workers.remove(worker)
                elif not tenant.stopped_until:
                    self._watch_living(tenant, worker)

    def all_check_again(self) -> None:
        """So that a wait that began just before the end is not missed."""
        due = {w: w.report()[0] + 1 for tenant in self.all for w in tenant.workers}
        while not self._checks.faults and any(w.report()[0] < n for w, n in due.items()):
            self.watch()
            time.sleep(0.05)

    def _watch_living(self, tenant: SwapTenant, worker: Worker) -> None:
        self.longest_wait = max(self.longest_wait, waited := worker.waited())
        if waited > self.patience:
            self._checks.fail("left waiting", tenant.name, f"no call ended for {waited:.0f} s")
        *_, asked_at, refused_at = worker.report()
        if refused_at > worker.judged:
            worker.judged = refused_at
            if asked_at < self._excused_until or not self._checks.was_calm(refused_at):
                self.excused_refusals += 1
            else:
                detail = f"after {refused_at - asked_at:.1f} s, though room could be made"
                self._checks.fail("wrong refusal", tenant.name, detail)
