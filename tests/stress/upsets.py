"""What goes wrong on a node during a soak: the agent, its children, NVML and InfluxDB."""

import math
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import pynvml

from gpuwarden.host.procfs import Process
from gpuwarden.sim import SimulatedGpu
from rig import Rig
from servers import InfluxDb
from stress.checks import Checks
from stress.churn import GPUS, SWAP_GPU
from stress.host import PipedLog
from stress.swap_tenants import CARD
from waiting import eventually

CALLS = (
    "nvmlDeviceGetComputeRunningProcesses",
    "nvmlDeviceGetProcessUtilization",
    "nvmlDeviceGetUtilizationRates",
    "nvmlDeviceGetMemoryInfo",
    "nvmlDeviceGetPowerUsage",
)
ERRORS = (pynvml.NVML_ERROR_UNKNOWN, pynvml.NVML_ERROR_TIMEOUT, pynvml.NVML_ERROR_NOT_SUPPORTED)


class Upsets:
    def __init__(
        self, rig: Rig, influx: InfluxDb, checks: Checks, rng: random.Random, counts: Counter
    ) -> None:
        self._rig, self._influx, self._checks = rig, influx, checks
        self._rng, self._counts = rng, counts
        self._nvml_until = self._influx_until = math.inf
        self.config, self.log = "", PipedLog(rig.directory / "agent.log")

    def start_agent(self) -> None:
        gpus = [SimulatedGpu()] * SWAP_GPU + [CARD, SimulatedGpu()]
        self._rig.start_agent(config=self.config, gpus=gpus, afresh=True, stderr=self.log.writer)
        self.calm_from_now()

    def kill_agent(self, meanwhile=lambda: None) -> None:
        rig, rng = self._rig, self._rng
        self._checks.upset()
        children = {"pacer": rig.pacer, "scheduler": rig.scheduler}
        too = {name: eventually(find) for name, find in children.items() if rng.random() < 0.3}
        if too:  # Stopped first, so that none can act on another's death.
            rig.agent.send_signal(signal.SIGSTOP)
        for child in too.values():
            with suppress(ProcessLookupError):
                child.send_signal(signal.SIGKILL)
        rig.stop_agent(signal.SIGKILL)
        self._counts[f"{' and '.join(['agent', *too])} killed"] += 1
        self._checks.all_run_again()
        meanwhile()
        time.sleep(rng.choice((0, 0, 0, 3)))
        self.start_agent()
        self._checks.limits_kept()

    def hang_agent(self) -> None:
        self._checks.upset()
        self._rig.agent.send_signal(signal.SIGSTOP)
        self._checks.all_run_again()
        self._rig.agent.send_signal(signal.SIGCONT)
        self.calm_from_now()
        self._counts["agent hung"] += 1

    def hang_agent_and_scheduler(self) -> None:
        """Only the shims are left to open their fences, and to keep to their shares."""
        self._checks.upset()
        scheduler = _signal_child(self._rig.scheduler, signal.SIGSTOP)
        self._rig.agent.send_signal(signal.SIGSTOP)
        self._checks.all_run_again()
        self._checks.shares_in_force(only_gated=True)
        self._rig.agent.send_signal(signal.SIGCONT)
        _await_successor(self._rig.scheduler, scheduler)
        self.calm_from_now()
        self._counts["agent and scheduler hung"] += 1

    def kill_scheduler(self) -> None:
        self._lose_scheduler(signal.SIGKILL)
        self._counts["scheduler killed"] += 1

    def hang_scheduler(self) -> None:
        self._lose_scheduler(signal.SIGSTOP)
        self._counts["scheduler hung"] += 1

    def kill_pacer(self) -> None:
        """Waits for the next, since losing both is `kill_agent`'s case."""
        _await_successor(self._rig.pacer, _signal_child(self._rig.pacer, signal.SIGKILL))
        self._counts["pacer killed"] += 1

    def upset_nvml(self, kind: str = "") -> None:
        rng, simulator = self._rng, self._rig.simulator
        gpu, call = rng.choice((*range(GPUS), SWAP_GPU)), rng.choice(CALLS)
        kinds = {
            "errors": lambda: simulator.fail_nvml(call, rng.choice(ERRORS), gpu),
            "hangs": lambda: simulator.hang_nvml(call, gpu),
            "lost cards": lambda: simulator.lose_gpu(gpu),
            "hidden memory": lambda: simulator.hide_process_memory(gpu),
            "invented pids": lambda: simulator.invent_process(gpu, 2**32 - 1, 1 << 36),
            "wild utilisation": lambda: simulator.report_utilization(gpu, 250),
            "XIDs": lambda: simulator.raise_xid(gpu, 31),
        }
        kind = kind or rng.choice(sorted(kinds))
        kinds[kind]()
        self._counts[f"NVML: {kind}"] += 1
        self._checks.upset()
        self._nvml_until = min(self._nvml_until, time.monotonic() + rng.uniform(0.5, 5))

    def upset_influx(self) -> None:
        if self._influx_until < math.inf:
            return
        hangs = self._rng.random() < 0.4
        self._influx.process.send_signal(signal.SIGSTOP if hangs else signal.SIGKILL)
        if not hangs:
            self._influx.stop()
        self._counts["InfluxDB hung" if hangs else "InfluxDB killed"] += 1
        self._influx_until = time.monotonic() + self._rng.uniform(2, 15)

    def mend(self, *, everything: bool = False) -> None:
        """Ends the upsets whose time is up."""
        now = time.monotonic()
        if self._nvml_until < (math.inf if everything else now):
            self._rig.simulator.clear_faults()
            self._nvml_until = math.inf
            self.calm_from_now()
        if self._influx_until < (math.inf if everything else now):
            self._influx.start()
            self._influx.process.send_signal(signal.SIGCONT)
            self._influx_until = math.inf

    def calm_from_now(self) -> None:
        if self._nvml_until == math.inf:
            self._checks.calm()

    def _lose_scheduler(self, number: int) -> None:
        scheduler = _signal_child(self._rig.scheduler, number)
        self._checks.witnesses_go_on(time.monotonic())
        _await_successor(self._rig.scheduler, scheduler)


def _signal_child(find: Callable[[], Process | None], number: int) -> Process:
    """On a slow machine the agent may be replacing it just now."""

    def signalled() -> Process | None:
        with suppress(ProcessLookupError):
            if child := find():
                child.send_signal(number)
                return child
        return None

    return eventually(signalled)


def _await_successor(find: Callable[[], Process | None], child: Process) -> None:
    eventually(lambda: find() not in (None, child))
