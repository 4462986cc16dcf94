"""Runs workers of the cast under limits, and measures the time that each gets.

Time is work, over work alone, times the part of the card that the load fills alone.
"""

import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from gpuwarden.bench.harness.processes import BenchError, wait_until
from gpuwarden.bench.results.series import Window, values_in, work_rate
from gpuwarden.bench.running.deployment import trace_of
from gpuwarden.client import tenant_path
from gpuwarden.errors import UserError
from measuring import derived
from measuring.cast import is_paused, load_of
from measuring.rig import cpu_seconds, watch
from measuring.samples import SAMPLE_SECONDS

SCHEDULER = "gw-sched"
SETTLE_SECONDS = 0.5
# Nine of NVML's samples, which is also a whole number of bursty's steps, and the two edges.
ALONE_SECONDS = 10 * SAMPLE_SECONDS
# What they do alone follows the host's speed, which drifts.
LAUNCH_BOUND = ("decoder", "tiny")
FRESH_SECONDS = 15
LONGEST_STEP_SECONDS = 2
SWAMPING_RATE = 500  # Requests a second. A server's own arrivals are too uneven for NVML's samples.
ROUNDED_OFF = 0.5  # NVML rounds each sample down to a whole percent.


class Alone(NamedTuple):
    rate: float
    fill: float
    measured_at: float


@dataclass
class Scene:
    """One window. What is about a tenant is by its worker's name."""

    window: Window
    rates: dict
    cpu: dict
    status: dict
    scheduler_cpu: float | None
    card: dict
    events: list

    def mechanism(self, name):
        return self.status[name].get("enforcement")

    def fell_to_pause(self):
        return [it for it in self.status if self.mechanism(it) == "pause" and not is_paused(it)]


class Stage:
    def __init__(self, rig, cast, check_alone):
        self.rig, self.cast, self._check_alone = rig, cast, check_alone
        self._alone, self._served_alone = {}, {}

    def limit(self, name, limits):
        """Give these limits to one that has none; with none, drop what it has."""
        path = f"{tenant_path(self.cast[name].name)}/limits"
        self.rig.agent.client.request(*(("PATCH", path, limits) if limits else ("DELETE", path)))

    def status(self, name):
        tenant = self.rig.agent.client.request("GET", tenant_path(self.cast[name].name))
        return next(iter(tenant["gpus"]), {})

    def schedulers(self):
        return [it for it in self.rig.agent.processes() if it.name == SCHEDULER and it.is_alive()]

    @contextmanager
    def playing(self, roles, idle=()):
        """`roles` has each worker's limits. Yields the moment from which they all run."""
        busy = [self.cast[name] for name in roles if name not in idle]
        self.rig.agent.open()
        try:
            for name, limits in roles.items():
                self.limit(name, limits)
            if any(roles.values()) and not all(roles.values()):
                time.sleep(SAMPLE_SECONDS)  # Those with no limit get their fences at the next tick.
            yield max((worker.go() for worker in busy), default=time.monotonic())
        finally:
            for worker in busy:
                worker.reports.pop("halted", None)
                with suppress(BenchError):  # It fails again below.
                    worker.send("halt")
            self.rig.agent.open()
            for name in roles:  # Before the wait, since a held queue takes long to drain.
                with suppress(UserError):  # A dead worker's tenant has gone.
                    self.limit(name, {})
            failures = []
            for worker in busy:
                try:
                    worker.expect("halted")
                except BenchError as error:
                    failures.append(str(error))
            if failures:
                raise BenchError("; ".join(failures))

    def observe(self, names, start, seconds, *, idle=()):
        """Watch a window of a play."""
        workers = {name: self.cast[name] for name in names}
        processes = {name: [worker.process] for name, worker in workers.items()}
        if schedulers := self.schedulers():
            processes[SCHEDULER] = schedulers
        watch(start, 0)
        since, before = time.monotonic(), cpu_of(processes)
        window = watch(start, seconds)
        elapsed, after = time.monotonic() - since, cpu_of(processes)
        cpu = dict.fromkeys(processes)
        cpu |= {it: 100 * (after[it] - before[it]) / elapsed for it in before if it in after}
        status = {name: self.status(name) for name in names}
        busy = {name: worker for name, worker in workers.items() if name not in idle}
        # A server reports its work only at its end.
        stepping = [worker for name, worker in busy.items() if load_of(name) != "serve"]
        wait_until(lambda: are_past(stepping, window), LONGEST_STEP_SECONDS, 0.02)
        rates = {name: derived.step_rate(worker.stamps, window) for name, worker in busy.items()}
        scheduler_cpu, card = cpu.pop(SCHEDULER, None), self._card(window, bool(busy))
        return Scene(window, rates, cpu, status, scheduler_cpu, card, self.rig.agent.new_trouble())

    def run(self, roles, seconds, settle=SETTLE_SECONDS):
        self.learn(roles)
        with self.playing(roles) as began:
            return self.observe(roles, began + settle, seconds)

    def serve(self, server, roles, seconds, rate=None):
        """Return the scene, the server's trace, and the window by the trace's clock."""
        self.cast[server].call("schedule", 1, [SETTLE_SECONDS, seconds], rate)
        last = {name: roles[name] for name in sorted(roles, key=lambda name: name == server)}
        with self.playing(last) as began:
            scene = self.observe(roles, began + SETTLE_SECONDS, seconds)
            self.cast[server].expect("served")
        scene.rates[server] = work_rate(self.cast[server].stamps, scene.window)
        window = Window(SETTLE_SECONDS, SETTLE_SECONDS + seconds)
        return scene, trace_of(self.cast[server], began), window

    def served_alone(self, seconds):
        if seconds not in self._served_alone:
            self._served_alone[seconds] = self.serve("serve", {"serve": {}}, seconds)[1:]
        return self._served_alone[seconds]

    def learn(self, names):
        """Measure alone, with no limit on the card, the loads that have no fresh figure."""
        for name in sorted(names, key=lambda name: load_of(name) in LAUNCH_BOUND):
            load = load_of(name)
            known = self._alone.get(load)
            has_aged = known and time.monotonic() - known.measured_at > FRESH_SECONDS
            if known and not (has_aged and load in LAUNCH_BOUND):
                continue
            if load == "serve":
                scene = self.serve(name, {name: {}}, ALONE_SECONDS, SWAMPING_RATE)[0]
            else:
                with self.playing({name: {}}) as began:
                    scene = self.observe([name], began + SETTLE_SECONDS, ALONE_SECONDS)
            rate, busy = scene.rates[name], scene.card["busy"]
            if not rate or not busy:
                raise BenchError(f"alone, {name} did {rate} a second on a card {busy} % busy")
            self._alone[load] = alone = Alone(rate, min(busy + ROUNDED_OFF, 100), time.monotonic())
            self._check_alone(load, {"rate": rate, "fills": alone.fill}, scene)

    def fill(self, name):
        return self._alone[load_of(name)].fill

    def work(self, name, rate):
        return 100 * rate / self._alone[load_of(name)].rate

    def time(self, name, rate):
        return self.work(name, rate) * self.fill(name) / 100

    def times(self, scene):
        return {name: self.time(name, rate) for name, rate in scene.rates.items()}

    def _card(self, window, has_work):
        # A sample is placed by its middle, so these lie wholly within the window.
        inner = Window(window.start + SAMPLE_SECONDS / 2, window.end - SAMPLE_SECONDS / 2)
        gauges = {
            name: fmean(values) if (values := values_in(points, inner)) else None
            for name, points in self.rig.card.gauges(0).items()
            if name != "clock_reasons"
        }
        sampled = self.rig.samples.over(inner)["utilisation"] if has_work else None
        return {"busy": gauges["utilisation"] if sampled is None else sampled, **gauges}


def are_past(workers, window):
    for worker in workers:
        worker.read()
    return all(it.stamps and it.stamps[-1][0] >= window.end for it in workers)


def cpu_of(processes):
    seconds = {}
    for name, each in processes.items():
        with suppress(OSError):  # It has died.
            seconds[name] = cpu_seconds(each)
    return seconds
