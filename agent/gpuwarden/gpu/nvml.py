"""The one door to NVML. Every call may block, and whatever cannot be read is None, never zero."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pynvml

from gpuwarden.gpu.library import NOT_OFFERED, unless
from gpuwarden.gpu.library import start as start
from gpuwarden.gpu.mig.instances import InstanceWatch, ids_of
from gpuwarden.gpu.numa import numa_node
from gpuwarden.gpu.process_list import COMPUTE, GRAPHICS, MPS_CLIENTS, Listed, ProcessList
from gpuwarden.gpu.sampler import Entry, Sampler
from gpuwarden.host.mps import MPS_SERVER
from gpuwarden.host.procfs import Process
from gpuwarden.model.gpu import Identity, Instance
from gpuwarden.model.sample import Window
from gpuwarden.model.units import total_memory

T = TypeVar("T")

DEVICE_FILE_PREFIX = "/dev/nvidia"
# Each process's figure is rounded separately, so their sum can pass 100 a little.
LARGEST_TOTAL_PERCENT = 110
GRAPHICS_INTERVAL = 1.0

ProcessMemory = dict[int, int | None]


class NvmlError(Exception):
    pass


@dataclass
class Reading:
    taken_at: float
    processes: ProcessMemory | None = None
    window: Window | None = None
    utilization: int | None = None
    memory_total: int | None = None
    memory_used: int | None = None
    memory_reserved: int = 0  # neither used nor free
    next_sample_at: float | None = None
    sampler_period: float | None = None
    problems: list[str] = field(default_factory=list)
    anomalies: Counter[str] = field(default_factory=Counter)
    mps_clients: frozenset[int] = frozenset()  # among `processes`; their samples go to the server
    instances: tuple[Instance, ...] | None = None  # None while MIG is off
    instances_by_pid: dict[int, tuple[Instance, ...]] = field(default_factory=dict)
    video_pids: frozenset[int] = frozenset()  # sampled on the encoder or decoder
    is_late: bool = False  # NVML answered, but the agent was slow to take that in


def _memory_info(handle: Any) -> Any:
    """Only the second form, from driver 510, leaves the driver's own reserve out of `used`."""
    get, missing = pynvml.nvmlDeviceGetMemoryInfo, [pynvml.NVML_ERROR_FUNCTION_NOT_FOUND]
    return unless(missing, get, handle, pynvml.nvmlMemory_v2) or get(handle)


def samples_since(handle: Any, stamp: int, video_pids: set[int] | None = None) -> list[Entry]:
    idle = [pynvml.NVML_ERROR_NOT_FOUND]
    entries = unless(idle, pynvml.nvmlDeviceGetProcessUtilization, handle, stamp) or ()
    if video_pids is not None:
        video_pids.update(int(each.pid) for each in entries if each.encUtil or each.decUtil)
    return [Entry(int(each.pid), int(each.timeStamp), int(each.smUtil)) for each in entries]


def _summed_over_instances(listed: list[Listed]) -> ProcessMemory:
    """A process has an entry for each MIG instance that it is on."""
    sizes: dict[int, dict[object, int | None]] = {}
    for process in listed:
        sizes.setdefault(int(process.pid), {})[ids_of(process)] = process.usedGpuMemory
    return {pid: total_memory(parts.values()) for pid, parts in sizes.items()}


def _fraction(percent: int) -> float:
    """NVML rounds down, so the middle of the step is the best guess."""
    return min(percent + 0.5, 100) / 100 if percent else 0.0


class Device:
    """One GPU. Use it from one thread at a time."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._handle: Any = None
        self._video_pids: set[int] = set()
        self._sampler = Sampler(lambda stamp: samples_since(self._handle, stamp, self._video_pids))
        self._graphics: frozenset[int] = frozenset()
        self._graphics_read_at = 0.0
        self._compute_list = ProcessList(COMPUTE)
        self._graphics_list = ProcessList(GRAPHICS)
        self._mps_list = ProcessList(MPS_CLIENTS)
        self._compute: frozenset[int] = frozenset()
        self._has_mps_server = False
        self._mps_clients: frozenset[int] = frozenset()
        self._mig = InstanceWatch()
        self._gave_rates = True

    def identify(self) -> Identity:
        try:
            self._handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
            uuid = str(pynvml.nvmlDeviceGetUUID(self._handle))
        except pynvml.NVMLError as error:
            raise NvmlError(f"cannot identify the card: {error}") from None
        name = self._attempt(Reading(0.0), "name", pynvml.nvmlDeviceGetName)
        minor = self._attempt(Reading(0.0), "minor", pynvml.nvmlDeviceGetMinorNumber)
        cores = self._attempt(Reading(0.0), "cores", pynvml.nvmlDeviceGetNumGpuCores)
        self._look_for_mig(Reading(time.monotonic()), at_once=True)
        minor = self._index if minor is None else int(minor)
        pci = self._attempt(Reading(0.0), "PCI address", pynvml.nvmlDeviceGetPciInfo)
        numa = numa_node(pci.domain, pci.bus, pci.device) if pci else None
        return Identity(uuid, str(name or "unknown"), minor, cuda_cores=int(cores or 0), numa=numa)

    def read_processes(self) -> Reading:
        reading = Reading(time.monotonic())
        reading.processes = self._attempt(
            reading, "process list", lambda _: self._list_processes(reading)
        )
        if reading.processes:
            reading.anomalies["unknown_memory"] += list(reading.processes.values()).count(None)
        return reading

    def read(self) -> Reading:
        reading = self.read_processes()
        if memory := self._attempt(reading, "memory", _memory_info):
            reading.memory_total, reading.memory_used = int(memory.total) or None, int(memory.used)
            reading.memory_reserved = max(int(memory.total - memory.used - memory.free), 0)
        if rates := self._attempt(reading, "utilisation", lambda _: self._rates(reading)):
            if rates.gpu <= 100:
                reading.utilization = int(rates.gpu)
            else:
                reading.anomalies["impossible_utilization"] += 1
        if reading.processes and reading.instances is None:
            reading.window = self._attempt(reading, "samples", lambda _: self._sample(reading))
        else:  # Sampling is the one costly call, and there is nobody to sample.
            self._sampler.rest()
        reading.sampler_period = self._sampler.period.seconds
        return reading

    def _rates(self, reading: Reading) -> Any:
        """MIG mode has none. That is how it is noticed, at no cost to other cards."""
        if self._mig.instances is not None:
            return None
        gave_rates, self._gave_rates = self._gave_rates, True
        try:
            return pynvml.nvmlDeviceGetUtilizationRates(self._handle)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_NOT_SUPPORTED:
                self._look_for_mig(reading, at_once=gave_rates)
            if self._mig.instances is not None:
                return None
            self._gave_rates = False
            raise

    def _look_for_mig(self, reading: Reading, *, at_once: bool) -> None:
        now = reading.taken_at
        self._attempt(reading, "MIG", lambda handle: self._mig.look(handle, now, at_once=at_once))
        reading.instances = self._mig.instances

    def _attempt(self, reading: Reading, what: str, call: Callable[[Any], T]) -> T | None:
        try:
            return call(self._handle)
        except pynvml.NVMLError as error:
            reading.problems.append(f"{what}: {error}")
            reading.anomalies["nvml_errors"] += 1
            return None

    def _list_processes(self, reading: Reading) -> ProcessMemory:
        listed = self._compute_list.read(self._handle)
        # Older drivers leave MPS clients out of that list.
        listed += self._list_mps_clients(reading, frozenset(process.pid for process in listed))
        # Most nodes never run graphics, so that list is read in full only where it has entries.
        if self._graphics or reading.taken_at - self._graphics_read_at > GRAPHICS_INTERVAL:
            call = self._graphics_list.read
            graphics = self._attempt(reading, "graphics process list", call) or []
            self._graphics = frozenset(process.pid for process in graphics)
            self._graphics_read_at = reading.taken_at
            # A process in both lists has its whole memory in each, and must count once.
            listed = graphics + listed
        self._attempt(reading, "MIG", lambda card: self._mig.follow(card, listed, reading.taken_at))
        if self._mig.instances is None:
            return {int(process.pid): process.usedGpuMemory for process in listed}
        reading.instances, reading.instances_by_pid = self._mig.instances, self._mig.by_pid()
        return _summed_over_instances(listed)

    def _list_mps_clients(self, reading: Reading, compute: frozenset[int]) -> list[Listed]:
        """Without a server, a client could come only with a change in the compute list."""
        changed, self._compute = compute != self._compute, compute
        if changed:
            names = (Process(pid, 0).executable_name() for pid in compute)
            self._has_mps_server = MPS_SERVER in names
        clients = []
        if self._has_mps_server or self._mps_clients:
            # A failure voids the whole list, or a client could be taken for safe to kill.
            clients = self._read_mps_list(self._handle)
        elif changed:
            clients = self._attempt(reading, "MPS process list", self._read_mps_list) or []
        # One that left between the two calls is still in the first list, and still a client.
        self._mps_clients = (self._mps_clients & compute) | {client.pid for client in clients}
        reading.mps_clients = self._mps_clients
        return clients

    def _read_mps_list(self, handle: Any) -> list[Listed]:
        return unless(NOT_OFFERED, self._mps_list.read, handle) or []

    def _sample(self, reading: Reading) -> Window | None:
        credited = self._sampler.read(reading.utilization)
        reading.video_pids = frozenset(self._video_pids)
        self._video_pids.clear()
        reading.next_sample_at = self._sampler.next_sample_at()
        if credited is None:
            return None
        seconds, percents = credited
        if (
            max(percents.values(), default=0) > 100
            or sum(percents.values()) > LARGEST_TOTAL_PERCENT
        ):
            reading.anomalies["impossible_utilization"] += 1
            return None
        return Window(seconds, {pid: _fraction(percent) for pid, percent in percents.items()})
