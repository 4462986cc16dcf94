"""The device reader, with the gauges and the facts that a report needs."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from gpuwarden.bench.device import MIB, Device, attempt
from gpuwarden.bench.processes import BenchError
from gpuwarden.bench.series import Point

POLL_SECONDS = 0.1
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


class Card(Device):
    """Only reads. Nothing here changes a setting."""

    def __init__(self, index: int) -> None:
        try:
            super().__init__(index)
        except BenchError as error:
            raise BenchError(
                f"cannot open GPU {index} ({error.__cause__}); check nvidia-smi, or use --simulate"
            ) from None
        self.index = index
        self._points: dict[str, list[Point]] = {name: [] for name in GAUGES}

    def gauges(self, began: float) -> dict[str, list[Point]]:
        """Those read since `began`, and timed from then. Earlier ones are dropped."""
        taken, self._points = self._points, {name: [] for name in GAUGES}
        return {
            name: [(round(at - began, 3), value) for at, value in points[:] if at >= began]
            for name, points in taken.items()
        }

    def is_in_mig_mode(self) -> bool:
        modes = attempt(pynvml.nvmlDeviceGetMigMode, self._handle)
        return bool(modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE)

    def mig_instances(self) -> list[tuple[str, str]]:
        """The UUID and name of each that exists."""
        if not self.is_in_mig_mode():
            return []
        slots = range(attempt(pynvml.nvmlDeviceGetMaxMigDeviceCount, self._handle) or 0)
        find = pynvml.nvmlDeviceGetMigDeviceHandleByIndex
        found = (attempt(find, self._handle, slot) for slot in slots)
        return [
            (str(pynvml.nvmlDeviceGetUUID(each)), str(attempt(pynvml.nvmlDeviceGetName, each)))
            for each in found
            if each is not None
        ]

    def facts(self) -> dict[str, str]:
        card = self._handle
        modes = {0: "default", 2: "prohibited", 3: "exclusive process"}
        reads: dict[str, Callable[[], str | None]] = {
            "GPU memory": lambda: f"{pynvml.nvmlDeviceGetMemoryInfo(card).total // MIB} MiB",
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
        states = [attempt(pynvml.nvmlDeviceGetNvLinkState, self._handle, link) for link in links]
        return str(states.count(1)) if set(states) != {None} else None

    def _other_cards(self) -> str:
        places = []
        for index in set(range(pynvml.nvmlDeviceGetCount())) - {self.index}:
            other = pynvml.nvmlDeviceGetHandleByIndex(index)
            level = attempt(pynvml.nvmlDeviceGetTopologyCommonAncestor, self._handle, other)
            places.append(f"{index}: {LINKS.get(level, 'place unknown')}")
        return "; ".join(places) or "none"

    def _watch(self) -> None:
        # Not NVML's samples by process: they are costly, and MPS and MIG have none.
        while not self._done.wait(POLL_SECONDS):
            for name, read in GAUGES.items():
                with suppress(pynvml.NVMLError):
                    self._points[name].append((time.monotonic(), read(self._handle)))
