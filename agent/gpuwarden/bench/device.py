"""The benchmark's own view of the GPU. It shares no code with the agent that it judges."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from gpuwarden.bench import series
from gpuwarden.bench.processes import BenchError, monotonic_from_unix, wait_until
from gpuwarden.bench.series import Point, Reading, Utilisation, Window
from gpuwarden.gpu.process_list import COMPUTE, ProcessList

POLL_SECONDS = 0.05
# The driver keeps several seconds of device samples, so they need not be fetched at every poll.
POLLS_PER_HISTORY = 20
IDLE_PERCENT = 5
MIB = 1 << 20


def attempt(call: Callable[..., Any], *arguments: object) -> Any:
    """None for what this card or driver cannot say."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None


class Device:
    def __init__(self, index: int) -> None:
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            self.name = str(pynvml.nvmlDeviceGetName(self._handle))
            self.driver = str(pynvml.nvmlSystemGetDriverVersion())
            self.uuid = str(pynvml.nvmlDeviceGetUUID(self._handle))
            several = pynvml.nvmlDeviceGetCount() > 1
        except pynvml.NVMLError as error:
            raise BenchError(
                f"cannot open GPU {index} ({error}); the benchmark needs a real NVIDIA GPU"
            ) from error
        self.environment = {"CUDA_VISIBLE_DEVICES": self.uuid} if several else {}
        self._readings: list[Reading] = []
        self._by_process: list[tuple[float, int, int]] = []
        self._gauge: list[Point] = []
        self._history: list[Point] = []
        self._errors: Counter[str] = Counter()
        self._newest_reading = self._newest_history = time.time_ns() // 1000
        self._last_poll = time.monotonic()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def pids(self) -> set[int]:
        listed = attempt(ProcessList(COMPUTE).read, self._handle) or []
        return {int(each.pid) for each in listed}

    def is_free(self) -> bool:
        # Processes in other pid namespaces may not be listed, but their work shows.
        def is_idle() -> bool:
            with suppress(pynvml.NVMLError_NotSupported):  # as on a card in MIG mode
                if pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu > IDLE_PERCENT:
                    return False
            return not self.pids()

        try:
            return wait_until(is_idle, timeout=3, interval=0.1)
        except pynvml.NVMLError as error:
            raise BenchError(f"cannot tell whether the GPU is in use ({error})") from error

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        self._thread.join(timeout=2)

    def utilisation(self, window: Window) -> tuple[Utilisation, Utilisation]:
        """By samples and by the gauge. Waits for the sample that closes the window."""
        wait_until(lambda: self._readings and self._readings[-1].until >= window.end, timeout=2)
        samples = series.split_into_samples(r for r in self._readings[:] if r.until > window.start)
        polls = [poll for poll in self._gauge[:] if poll[0] >= window.start]
        return series.sampled_utilisation(samples, window), series.polled_utilisation(polls, window)

    def free_mib(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._handle).free // MIB)

    def held_mib(self) -> dict[int, float]:
        """By pid. This process has no shim, so these are the true figures."""
        processes = ProcessList(COMPUTE).read(self._handle)
        return {each.pid: each.usedGpuMemory / MIB for each in processes if each.usedGpuMemory}

    def raw(self) -> dict[str, Any]:
        return {
            "readings": self._readings,
            "samples": series.split_into_samples(self._readings),
            "by_process": self._by_process,
            "utilization_rates": self._gauge,
            "device_samples": self._history,
            "errors": self._errors,
        }

    def _watch(self) -> None:
        polls = 0
        while not self._done.wait(POLL_SECONDS):
            polls += 1
            reads = [self._read_processes, self._read_gauge]
            if polls % POLLS_PER_HISTORY == 0:
                reads.append(self._read_history)
            for read in reads:
                try:
                    read()
                except pynvml.NVMLError as error:
                    if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                        self._errors[f"{read.__name__}: {error}"] += 1

    def _read_processes(self) -> None:
        since, now = self._newest_reading, time.monotonic()
        try:
            answer = pynvml.nvmlDeviceGetProcessUtilization(self._handle, since)
        except pynvml.NVMLError as error:
            # Any other failure says nothing about whether the device was idle.
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                raise
            answer = []
        poll_gap, self._last_poll = now - self._last_poll, now
        if entries := [entry for entry in answer if entry.timeStamp > since]:
            self._newest_reading = max(entry.timeStamp for entry in entries)
            until = from_nvml_stamp(self._newest_reading)
            busy = sum(entry.smUtil for entry in entries)
            self._readings.append(Reading(from_nvml_stamp(since), until, busy, round(poll_gap, 4)))
            self._by_process += [(until, entry.pid, entry.smUtil) for entry in entries]

    def _read_gauge(self) -> None:
        busy = pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu
        self._gauge.append((round(time.monotonic(), 4), busy))

    def _read_history(self) -> None:
        kind = pynvml.NVML_GPU_UTILIZATION_SAMPLES
        _, samples = pynvml.nvmlDeviceGetSamples(self._handle, kind, self._newest_history)
        for sample in sorted(samples, key=lambda sample: sample.timeStamp):
            if sample.timeStamp > self._newest_history:
                self._newest_history = sample.timeStamp
                self._history.append((from_nvml_stamp(sample.timeStamp), sample.sampleValue.uiVal))


def from_nvml_stamp(microseconds: int) -> float:
    return round(monotonic_from_unix(microseconds / 1e6), 4)
