"""Chooses how each of a tenant's processes leaves the cards, and follows those that swap."""

import asyncio
import time
from collections.abc import Collection, Sequence

from gpuwarden.errors import ConflictError
from gpuwarden.host.procfs import Process
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.card import Card
from gpuwarden.node.holders import Holder
from gpuwarden.node.services import Services
from gpuwarden.node.stored.suspensions import Parked
from gpuwarden.node.suspend.views import Freed
from gpuwarden.node.swap.broker import Broker

LOOK = 0.02
STOPS_WITHIN = 10.0
UNMOVABLE = "its context, and small or shared allocations"


class Parking:
    def __init__(
        self, services: Services, cards: Sequence[Card], broker: Broker, tenant: Tenant
    ) -> None:
        self._services, self._cards, self._broker, self._tenant = services, cards, broker, tenant
        self._gpus = {card.identity.uuid: card.index for card in cards if card.identity}

    def choose(self) -> list[Parked]:
        """From the last readings. Raises ConflictError if any process can go neither way."""
        services, name = self._services, self._tenant.id
        if services.dry_run:
            raise ConflictError("the agent is in a dry run")
        if services.registry.is_protected(self._tenant):
            raise ConflictError("it is the root cgroup, or holds the agent")
        for card in (card for card in self._cards if name in card.last_seen):
            if card.reading.processes is None:
                raise ConflictError(f"GPU {card.index} cannot be read")
            if card.instances is not None:
                raise ConflictError(f"GPU {card.index} is in MIG mode")
        found: dict[Process, dict[str, Holder]] = {}
        for uuid, gpu in self._gpus.items():
            for holder in self._broker.holders(name, gpu):
                found.setdefault(holder.process, {})[uuid] = holder
        if not found:
            raise ConflictError("it has no process on a GPU")
        return [self._parked(process, held) for process, held in found.items()]

    def check_host(self, sizes: dict[Process, dict[str, int]]) -> None:
        """A checkpoint's pages are the process's own, so too many would get it killed."""
        if pool := self._broker.short_pool({p: sum(held.values()) for p, held in sizes.items()}):
            raise ConflictError(f"{pool} has no room for its memory")

    async def await_swaps(self, processes: Collection[Process]) -> None:
        """Until each has stopped, and the broker has nothing more to ask of them."""
        deadline = time.monotonic() + STOPS_WITHIN
        while running := [p for p in processes if p.is_alive() and not self._has_stopped(p)]:
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"pid {running[0].pid} did not stop within {STOPS_WITHIN:g} s; "
                    "it may be stopped or hung, or in a long kernel"
                )
            await asyncio.sleep(LOOK)
        self._broker.decide()
        # The broker gives up on a slow order, and has nothing to wait on.
        while self._broker.is_leaving(self._tenant.id):  # noqa: ASYNC110
            await asyncio.sleep(LOOK)

    def freed(self, parked: Collection[Parked]) -> list[Freed]:
        return [self._freed(each, uuid) for each in parked for uuid in each.sizes]

    def _freed(self, parked: Parked, uuid: str) -> Freed:
        name, gpu = self._tenant.id, self._gpus[uuid]
        held = (h.memory for h in self._broker.holders(name, gpu) if h.process == parked.process)
        stayed, why = next(held, 0), "NVML still shows it"
        if parked.means == "swap" and (view := self._broker.tenant_view(name, gpu)):
            lacks_pages = view.resident > view.unmovable
            why = view.obstacle or ("swap_space or the host is full" if lacks_pages else UNMOVABLE)
        return Freed(
            pid=parked.pid,
            gpu=gpu,
            means=parked.means,
            freed_bytes=None if stayed is None else max(parked.sizes[uuid] - stayed, 0),
            stayed_bytes=stayed,
            why_stayed=why if stayed else None,
        )

    def _parked(self, process: Process, held: dict[str, Holder]) -> Parked:
        swaps, holders = self._can_swap(process), held.values()
        if any(holder.untouchable for holder in holders):
            raise ConflictError(f"pid {process.pid} is init or an MPS server")
        if not swaps and any(holder.under_mps for holder in holders):
            raise ConflictError(
                f"pid {process.pid} is an MPS client without swap, "
                "and locking one could hang the others"
            )
        name = self._tenant.id
        if not swaps and any(card.memory_accounts.managed(name, process) for card in self._cards):
            # NVIDIA does not promise that a process survives a checkpoint that fails.
            raise ConflictError(f"pid {process.pid} has managed memory, and no swap")
        if any(holder.memory is None for holder in holders):
            raise ConflictError(f"NVML does not say what pid {process.pid} holds")
        return Parked(
            pid=process.pid,
            start_ticks=process.start_ticks,
            means="swap" if swaps else "checkpoint",
            sizes={uuid: holder.charged or 0 for uuid, holder in held.items()},
        )

    def _can_swap(self, process: Process) -> bool:
        return any(has_mover for has_mover, _ in self._movers(process))

    def _has_stopped(self, process: Process) -> bool:
        return any(stopped for _, stopped in self._movers(process))

    def _movers(self, process: Process) -> list[tuple[bool, bool]]:
        table = self._services.shim_server.slot_tables.get(self._tenant.id)
        if table is None or (number := table.assigned.get(process)) is None:
            return []
        return [table.pages.counters.mover(gpu, number) for gpu in self._gpus.values()]
