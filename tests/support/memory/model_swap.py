"""The real broker and pages, with models of shims, cards and the host on a virtual clock."""

import math
import mmap
from collections import Counter
from contextlib import ExitStack
from ctypes import sizeof
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch
from uuid import UUID

from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.enforce import contract
from gpuwarden.enforce.pages import Pages
from gpuwarden.enforce.slot_table import SlotTable
from gpuwarden.gpu.nvml import Reading
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.events import Events
from gpuwarden.node.holders import Holder
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.node.swap import broker, pools
from gpuwarden.node.swap.charges import Charges

MIB, GIB = 1 << 20, 1 << 30
CARD, CONTEXT, BLOCK = 80 * GIB, 512 * MIB, 128 * MIB
TICK, READ_EVERY, SPEED = 0.02, 0.2, 50 * GIB
A_TICK = int(SPEED * TICK)


@dataclass(frozen=True)
class Pid:
    pid: int


class Shim:
    """One process on one card. `busy` makes calls without end, and `call` makes one."""

    def __init__(self, node, name, gpu):
        self.node, self.name, self.gpu, self.process = node, name, gpu, Pid(len(node.shims) + 1)
        self.fixed = self.movable = self.swapped = self.pending = self.host = self.leaving = 0
        self.to_allocate, self.asked_at, self.failures, self.wanted = [CONTEXT], None, 0, 0
        self.busy = self.stopped = self.waking = False
        self.called_at, self.delays, self.uses, self.obstacle = None, [], 0, 0
        self.least, self.untouched, self.is_slow_to_touch = 0, 0, False
        self.worked = self.moved = self.starved = 0.0
        self.lie, self.refuses, self.ranks, self.slot = None, 0, [self], None

    @property
    def on_card(self):
        return self.fixed + self.movable

    def allocate(self, *gibs):
        self.to_allocate += [int(size * GIB) for size in gibs]
        return self

    def call(self):
        self.called_at = self.called_at or self.node.now

    def connect(self):
        table, limits, counters = self.node.pages_of(self.name)
        number = table.assigned[self.process] = len(table.assigned)
        self.slot, self.order = counters.slots[self.gpu][number], limits.orders[self.gpu][number]
        self.page, self.limits = limits, limits.gpus[self.gpu]
        self.post()

    def post(self):
        slot, swap = self.slot, self.slot.swap
        slot.raised, slot.settled, slot.pending = 1, self.on_card, self.pending
        slot.wanted, swap.waking, swap.obstacle = self.wanted, self.waking, self.obstacle
        swap.swapped, swap.movable, swap.leaving = self.swapped, self.movable, self.leaving
        swap.leaving *= not self.untouched
        swap.host, swap.uses, swap.returning = self.host, self.uses, self.pending
        swap.wake_ns, swap.wakes = int(sum(self.delays) * 1e9), len(self.delays)
        if self.lie:
            self.lie(slot)

    def tick(self):
        if self.slot is None or self.stopped:
            return
        self.host = max(self.swapped + self.leaving, min(self.host, self.order.keep))
        if self.order.least > self.swapped and not self.pending:
            self._swap_out()
        elif not self.order.least:
            self.obstacle = self.leaving = 0
            if self.busy or self.called_at or self.to_allocate:
                self._run()
        self.post()

    def _ask(self):
        self.node.asked.add(self.gpu)

    def _family(self):
        return [s for s in self.node.shims if (s.name, s.gpu) == (self.name, self.gpu)]

    def _fits(self, size):
        resident = sum(s.on_card + s.pending for s in self._family())
        return not self.limits.room or resident + size <= self.limits.room

    def _swap_out(self):
        if self.refuses:
            self.obstacle = self.refuses
        elif not self.leaving:
            self.least = self.order.least
            size = math.ceil((self.order.least - self.swapped) / BLOCK) * BLOCK
            self.leaving = min(
                size, self.movable, (self.order.most - self.swapped) // BLOCK * BLOCK
            )
            self.obstacle = 0 if self.leaving else contract.TOO_COARSE
            fresh = max(self.swapped + self.leaving - self.host, 0)
            self.host, self.untouched = self.host + fresh, fresh * self.is_slow_to_touch
            self._ask()
        elif self.untouched:
            self.untouched = max(self.untouched - A_TICK // 2, 0)
        else:
            size = min(self.leaving, A_TICK)
            self.leaving, self.movable = self.leaving - size, self.movable - size
            self.swapped += size
            self.node.moving.add(self.gpu)
            self.moved += size
            if not self.leaving:
                self.obstacle = contract.TOO_COARSE * (
                    self.swapped < self.order.least == self.least
                )
                self._ask()

    def _run(self):
        if self.swapped or (self.page.suspended and self.limits.swap):
            self.call()
            self._wake()
        elif self.to_allocate:
            self._allocate(self.to_allocate[0])
        else:
            self.uses, self.called_at = self.uses + 1, None
            self.worked += TICK * all(not rank.swapped for rank in self.ranks)

    def _wake(self):
        if not self.waking:
            self.waking = True
            self._ask()
        if not self.pending and not self.page.suspended and self._fits(self.swapped):
            self.pending, self.starved = self.swapped, 0
        if self.pending:
            size = min(self.pending, A_TICK, self.node.free(self.gpu))
            self.pending, self.swapped = self.pending - size, self.swapped - size
            self.movable += size
            self.node.moving.add(self.gpu)
            self.starved = 0 if size else self.starved + TICK
            if self.starved > 0.3:
                self.pending = 0
                self.node.undone += 1
            if not self.swapped:
                self.delays.append(self.node.now - self.called_at)
                self.waking, self.uses = False, self.uses + 1

    def _allocate(self, size):
        held = sum(s.on_card + s.swapped for s in self._family())
        if self._fits(size):
            if size > self.node.free(self.gpu):
                self.failures += 1
                self.node.driver_failures += bool(self.limits.room)
            elif self.fixed and self.limits.swap:
                self.movable += size
            else:
                self.fixed += size
        elif self.asked_at is None:
            self.wanted, self.asked_at = size, self.node.now
            return self._ask()
        elif self.node.read_at[self.gpu] >= self.asked_at and held + size > self.limits.attainable:
            self.failures += 1
        else:
            return None
        self.wanted, self.asked_at, self.uses = 0, None, self.uses + 1
        return self.to_allocate.pop(0)


class CoarseShim(Shim):
    """Each allocation is one block. It chooses blocks, and owns up, as the real mover does."""

    def __init__(self, node, name, gpu):
        super().__init__(node, name, gpu)
        self.blocks, self._going, self._out, self._copied = [], [], [], 0
        self.drains_for = 0.0  # the seconds that its queued work takes to end
        self._drained = self._tried = 0.0

    def free(self, size):
        self.blocks.remove(size)
        self.movable -= size
        self.post()

    def tick(self):
        """A move that has begun ends, whatever becomes of the order."""
        if self._going and not self.stopped:
            self._copy()
            self.post()
        else:
            super().tick()

    def _copy(self):
        self._copied += A_TICK
        while self._going and self._copied >= (size := self._going[0]):
            self._out.append(self._going.pop(0))
            self._copied, self.leaving = self._copied - size, self.leaving - size
            self.movable, self.swapped = self.movable - size, self.swapped + size
        if not self._going:
            self._answer()

    def _answer(self):
        self.obstacle = contract.TOO_COARSE * (self.swapped < self.order.least == self.least)
        self._ask()

    def _swap_out(self):
        if self.obstacle and self.order.least == self.least:
            return
        self.obstacle, self._drained = 0, self._drained + TICK
        if self.swapped or self._drained > self.drains_for:
            self.least, self._drained, self._copied = self.order.least, 0.0, 0
            for size in list(self.blocks):
                gone = self.swapped + self.leaving
                if gone < self.least and gone + size <= self.order.most:
                    self.blocks.remove(size)
                    self._going.append(size)
                    self.leaving += size
            self.host = max(self.host, self.swapped + self.leaving)
            self._ask() if self._going else self._answer()

    def _allocate(self, size):
        """It tries again for 2 s if it has room that a neighbour's block has yet to leave."""
        is_early = self._fits(size) and size > self.node.free(self.gpu)
        self._tried = (self._tried + TICK) * is_early
        return None if 0 < self._tried < 2 else super()._allocate(size)

    def _run(self):
        super()._run()
        if not self.swapped:
            self.blocks, self._out = self.blocks + self._out, []
            if new := self.movable - sum(self.blocks):
                self.blocks.append(new)

    @property
    def largest(self):
        return max(self.blocks + self._going + self._out, default=0)


class ModelNode(ExitStack):
    def __init__(self, cards=1, swap_space=512 * GIB, host=512 * GIB):
        super().__init__()
        self.now, self.cards, self.host, self.cgroups = 1000.0, range(cards), host, {}
        self.shims, self.limits, self.asked, self.moving = [], {}, set(), set()
        self.read_at, self.moving_seconds = dict.fromkeys(self.cards, 0.0), Counter()
        self.driver_failures = self.undone = 0
        self.hides_sizes = self.nvml_hangs = False
        self.uuids = [f"GPU-{UUID(int=gpu)}" for gpu in self.cards]
        self.services = SimpleNamespace(
            registry=SimpleNamespace(
                tenants={},
                revision=0,
                changed_since=lambda _: list(self.services.registry.tenants),
                operator=OperatorLimits([], Limits()),
                limits=lambda n, _: self.limits[n],
            ),
            sharing=SimpleNamespace(
                cards={
                    uuid: SimpleNamespace(unattributed=SimpleNamespace()) for uuid in self.uuids
                },
                counts_on=lambda *_, afresh: False,
                swap_space=swap_space,
            ),
            shim_server=SimpleNamespace(slot_tables={}, nudge=bool, may_have_shim=lambda *_: True),
            events=Events(StoredEvents()),
            dry_run=False,
        )
        clock = SimpleNamespace(monotonic=lambda: self.now)
        memory = SimpleNamespace(
            host_room=lambda: self.host - sum(s.host - s.untouched for s in self.shims),
            cgroup_folders=lambda pid, _: [s.name for s in self.shims if s.process.pid == pid],
            cgroup_room=self._cgroup_room,
        )
        self.enter_context(patch.object(broker, "time", clock))
        self.enter_context(patch.object(pools, "memory", memory))
        self.restart()

    def _cgroup_room(self, name):
        used = sum(shim.host - shim.untouched for shim in self.shims if shim.name == name)
        return self.cgroups[name] - used if name in self.cgroups else None

    def restart(self):
        """Each shim must then `connect` again."""
        self.services.shim_server.slot_tables.clear()
        self._pages = {}
        self._charges = [Charges() for _ in self.cards]
        self.broker = broker.Broker(self.services, None)
        for shim in self.shims:
            shim.slot = None
        for gpu in self.cards:
            self._read(gpu)
        self.broker.expect_shims()

    def pages_of(self, name):
        if name not in self._pages:
            pages = Pages(0.25)
            self.callback(pages.close)
            table = self.services.shim_server.slot_tables[name] = SlotTable(pages)
            for gpu, uuid in enumerate(self.uuids):
                pages.limits.publish(gpu, uuid, None, None, 0, swap=bool(self.limits[name].swap))
            self.broker.welcome(pages)
            counters = mmap.mmap(pages.for_shims[1], sizeof(contract.Counters))
            self._pages[name] = table, pages.limits._page, contract.Counters.from_buffer(counters)
        return self._pages[name]

    def start(self, name, *gibs, gpu=0, busy=False, settle=0.6, kind=Shim, **limits):
        if name not in self.limits:
            self.limits[name] = resolve([("run", Limits(**limits))], ANY_CARD)
            self.services.registry.tenants[name] = Tenant(id=name, name=name, cgroup=None)
            self.services.registry.revision += 1
        shim = kind(self, name, gpu).allocate(*gibs)
        shim.busy = busy
        self.shims.append(shim)
        shim.connect()
        self.run(settle)
        return shim

    def end(self, shim, lingers=0):
        """NVML shows its memory for `lingers` seconds after its shim has hung up."""
        shim.stopped = True
        del self.pages_of(shim.name)[0].assigned[shim.process]
        self.run(lingers)
        shim.fixed = shim.movable = shim.swapped = shim.host = shim.pending = shim.leaving = 0
        shim.wanted, shim.waking, shim.lie = 0, False, None
        shim.post()

    def free(self, gpu):
        return CARD - sum(shim.on_card for shim in self.shims if shim.gpu == gpu)

    def said(self, kind):
        return [(e.tenant, e.message) for e in self.services.events.after(0) if e.kind == kind]

    def run(self, seconds, each_tick=lambda: None):
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            for shim in self.shims:
                shim.tick()
            for gpu in self.cards:
                self.moving_seconds[gpu] += TICK * (gpu in self.moving)
                if gpu in self.asked or self.now >= self.read_at[gpu] + READ_EVERY:
                    self._read(gpu)
            self.asked, self.moving = set(), set()
            if self.broker.pace() == broker.CLOSELY:  # For the rest, readings will do.
                self.broker.decide()
            each_tick()

    def _read(self, gpu):
        if self.nvml_hangs:
            return
        holders = {}
        for shim in self.shims:
            if shim.gpu == gpu and shim.on_card:
                posted = shim.slot and (shim.swapped, bool(shim.leaving or shim.pending))
                swapped = self._charges[gpu].swapped(shim.process, shim.on_card, posted)
                size = None if self.hides_sizes else shim.on_card
                holder = Holder(shim.process, size, untouchable=False, swapped=swapped)
                holders.setdefault(shim.name, []).append(holder)
        place = self.services.sharing.cards[self.uuids[gpu]]
        place.holders, place.unattributed.size = holders, (CARD - self.free(gpu)) * self.hides_sizes
        reading = Reading(self.now, memory_total=CARD)
        self.broker.observe(gpu, self.uuids[gpu], reading, holders, on_mig=False)
        self.read_at[gpu] = self.now
