"""The memory guard on scripted readings and a virtual clock."""

import asyncio
import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import patch

from gpuwarden.discovery.people import People
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.budgets import Budgets
from gpuwarden.node.events import Events
from gpuwarden.node.holders import Holder
from gpuwarden.node.memory import guard, watch
from gpuwarden.node.memory.victims import Victim
from gpuwarden.node.problems import Problems
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.node.totals import CardTotals

MIB = 1 << 20
SAME = object()
TICK = 0.2


@dataclass(frozen=True)
class FakeProcess:
    pid: int
    signals: list = field(compare=False)
    dead: set = field(compare=False)
    name: str = "fake"

    def is_alive(self):
        return self.pid not in self.dead

    def send_signal(self, number):
        self.signals.append((self.pid, number.name))


async def look_up(_pid):
    return Victim("someone")


class Script:
    """A tenant with a cap of 100 MiB and an allowance of 50, on a virtual clock."""

    def __init__(self, shimmed=(), found=None, **limits):
        """`found` is what the agent's first reading shows."""
        self.signals, self.limits, self.now = [], {"memory": "100Mi"} | limits, 1000.0
        self.shimmed, self.started = set(shimmed), dict.fromkeys(found or (), 0.0)
        self.dead, self.other_shims = set(), {}
        registry = SimpleNamespace(
            tenants={"t": Tenant(id="t", name="t", cgroup=None)},
            limits=lambda *_: resolve([("run", Limits(**self.limits))], ANY_CARD),
            revision=0,
            operator=SimpleNamespace(people=People()),
        )

        def has_shim(process, _):
            return process.pid in self.shimmed

        self.services = SimpleNamespace(
            registry=registry,
            budgets=Budgets(registry),
            shim_server=SimpleNamespace(
                has_shim=has_shim, is_gated=has_shim, is_on=lambda *_: True
            ),
            events=Events(StoredEvents()),
            problems=Problems(Events(StoredEvents())),
            losses=SimpleNamespace(of_limits_at=-math.inf),
            ending=set(),
            in_transit=set(),
            dry_run=False,
            allowance=50 * MIB,
        )
        self.guard = guard.MemoryGuard(self.services, 0, "GPU-0", CardTotals())
        self.tick(found or {})

    def tick(self, first, second=SAME):
        """Takes MiB by pid, and returns the signals that were sent."""

        async def read_again():
            return self._holders(first if second is SAME else second), self.now

        self.signals.clear()
        self.now += TICK
        self.started = (
            dict.fromkeys([*first, *(second if isinstance(second, dict) else ())], self.now)
            | self.started
        )
        clock = SimpleNamespace(monotonic=lambda: self.now)
        with (
            patch.multiple(guard, time=clock, look_up=look_up),
            patch.object(watch, "_started_at", lambda process: self.started[process.pid]),
        ):
            asyncio.run(self.guard.check(self._holders(first), self.now, None, read_again))
        return self.signals

    def hold(self, sizes, seconds):
        return [sent for _ in range(round(seconds / TICK)) for sent in self.tick(sizes)]

    def said(self):
        return [(event.kind, event.pid) for event in self.services.events.after(0)]

    def _holders(self, sizes):
        if sizes is None:
            return None
        held = [
            Holder(
                FakeProcess(pid, self.signals, self.dead),
                mib and mib * MIB,
                untouchable=False,
                other_shim=self.other_shims.get(pid),
            )
            for pid, mib in sizes.items()
        ]
        return {"t": held}
