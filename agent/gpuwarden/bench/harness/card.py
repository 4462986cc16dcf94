"""The benchmark's own view of a GPU, apart from that of the agent which it judges."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from gpuwarden.bench.harness.processes import BenchError, wait_until
from gpuwarden.bench.results.series import Point
from gpuwarden.gpu.process_list import COMPUTE, ProcessList
from gpuwarden.text import MIB

POLL_SECONDS = 0.1
IDLE_PERCENT = 5
# Not the power cap, which any heavy load reaches.
SLOWDOWNS = {0x08: "a hardware slowdown", 0x20 | 0x40: "heat", 0x80: "the power brake"}
GAUGES: dict[str, Callable[[Any], float]] = {
    "utilisation": lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu,
    "memory_mib": lambda card: (
        pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).used / MIB
    ),
    "power_watts": lambda card: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,
    "sm_mhz": lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),
    "memory_mhz": lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM),
    "clock_reasons": lambda card: pynvml.nvmlDeviceGetCurrentClocksEventReasons(card),
}
LINKS = {
    0: "on the same board",
    10: "one PCIe switch away",
    20: "several PCIe switches away",
    30: "on the same host bridge",
    40: "on the same NUMA node",
    50: "on another NUMA node",
}


def attempt(call: Callable[..., Any], *arguments: object) -> Any:
    """None for what this card or driver cannot say."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


class Card:
    """Only reads. Nothing here changes a setting."""

    def __init__(self, index: int) -> None:
        try:
            pynvml.nvmlInit()
            self.handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            self.name = str(pynvml.nvmlDeviceGetName(self.handle))
            self.driver = str(pynvml.nvmlSystemGetDriverVersion())
            self.uuid = str(pynvml.nvmlDeviceGetUUID(self.handle))
            several = pynvml.nvmlDeviceGetCount() > 1
        except pynvml.NVMLError as error:
            raise BenchError(
                f"cannot open GPU {index} ({error}); check nvidia-smi, or use --simulate"
            ) from None
        self.index = index
        self.environment = {"CUDA_VISIBLE_DEVICES": self.uuid} if several else {}
        self._points: dict[str, list[Point]] = {name: [] for name in GAUGES}

    def total_mib(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self.handle).total // MIB)

    def held_mib(self) -> dict[int, float | None]:
        """By the pid of each process on it. The benchmark has no shim, so these are true."""
        listed = attempt(ProcessList(COMPUTE).read, self.handle) or []
        return {each.pid: each.usedGpuMemory and each.usedGpuMemory / MIB for each in listed}

    def is_free(self) -> bool:
        # Processes in other pid namespaces may not be listed, but their work shows.
        def is_idle() -> bool:
            with suppress(pynvml.NVMLError_NotSupported):  # as on a card in MIG mode
                if GAUGES["utilisation"](self.handle) > IDLE_PERCENT:
                    return False
            return not self.held_mib()

        try:
            return wait_until(is_idle, timeout=3, interval=0.1)
        except pynvml.NVMLError as error:
            raise BenchError(f"cannot tell whether the GPU is in use ({error})") from error

    def gauges(self, began: float) -> dict[str, list[Point]]:
        """Those read since `began`, and timed from then. Earlier ones are dropped."""
        taken, self._points = self._points, {name: [] for name in GAUGES}
        return {
            name: [(round(at - began, 3), value) for at, value in points[:] if at >= began]
            for name, points in taken.items()
        }

    def is_in_mig_mode(self) -> bool:
        modes = attempt(pynvml.nvmlDeviceGetMigMode, self.handle)
        return bool(modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE)

    def mig_instances(self) -> list[tuple[str, str]]:
        """The UUID and name of each that exists."""
        if not self.is_in_mig_mode():
            return []
        slots = range(attempt(pynvml.nvmlDeviceGetMaxMigDeviceCount, self.handle) or 0)
        find = pynvml.nvmlDeviceGetMigDeviceHandleByIndex
        found = (attempt(find, self.handle, slot) for slot in slots)
        return [
            (str(pynvml.nvmlDeviceGetUUID(each)), str(attempt(pynvml.nvmlDeviceGetName, each)))
            for each in found
            if each is not None
        ]

    def facts(self) -> dict[str, str]:
        card = self.handle
        modes = {0: "default", 2: "prohibited", 3: "exclusive process"}
        reads: dict[str, Callable[[], str | None]] = {
            "GPU memory": lambda: f"{self.total_mib()} MiB",
            "Power limit": lambda: f"{pynvml.nvmlDeviceGetEnforcedPowerLimit(card) // 1000} W",
            "Compute mode": lambda: modes.get(pynvml.nvmlDeviceGetComputeMode(card), "unknown"),
            "PCI address": lambda: str(pynvml.nvmlDeviceGetPciInfo(card).busId),
            "PCIe link, at most": lambda: (
                f"generation {pynvml.nvmlDeviceGetMaxPcieLinkGeneration(card)}, "
                f"x{pynvml.nvmlDeviceGetMaxPcieLinkWidth(card)}"
            ),
            "NVLinks up": self._nvlinks,
            "Other GPUs": self._other_cards,
        }
        return {
            "GPU": f"{self.name}, index {self.index}, {self.uuid}",
            **{name: attempt(read) or "unknown" for name, read in reads.items()},
            "MIG instances": ", ".join(name for _, name in self.mig_instances()) or "none",
        }

    def _nvlinks(self) -> str | None:
        links = range(pynvml.NVML_NVLINK_MAX_LINKS)
        states = [attempt(pynvml.nvmlDeviceGetNvLinkState, self.handle, link) for link in links]
        return str(states.count(1)) if set(states) != {None} else None

    def _other_cards(self) -> str:
        places = []
        for index in set(range(pynvml.nvmlDeviceGetCount())) - {self.index}:
            other = pynvml.nvmlDeviceGetHandleByIndex(index)
            level = attempt(pynvml.nvmlDeviceGetTopologyCommonAncestor, self.handle, other)
            places.append(f"{index}: {LINKS.get(level, 'place unknown')}")
        return "; ".join(places) or "none"

    def read_gauges(self) -> None:
        # Not NVML's samples by process: they are costly, and MPS and MIG have none.
        for name, read in GAUGES.items():
            with suppress(pynvml.NVMLError):
                self._points[name].append((time.monotonic(), read(self.handle)))
