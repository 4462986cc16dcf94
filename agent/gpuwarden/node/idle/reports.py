"""Says what is done about an idle tenant, in an event and on its owner's terminals."""

from collections.abc import Sequence

from gpuwarden.control.idle import Spell, Step
from gpuwarden.host.procfs import Process
from gpuwarden.model.event import EventKind
from gpuwarden.model.units import duration_in_words, total_memory
from gpuwarden.node.card import Card
from gpuwarden.node.memory.guard import why_never_ended
from gpuwarden.node.memory.victims import tell_owner
from gpuwarden.node.node import Node
from gpuwarden.text import mebibytes

MOST_NAMED = 3


def _named(processes: Sequence[Process]) -> str:
    more = f" and {len(processes) - MOST_NAMED} more" if processes[MOST_NAMED:] else ""
    return ", ".join(f"{each.name} (pid {each.pid})" for each in processes[:MOST_NAMED]) + more


class Reports:
    def __init__(self, node: Node) -> None:
        self._node, self._services = node, node.services

    async def announce(
        self,
        name: str,
        step: Step,
        spell: Spell,
        cards: Sequence[Card],
        signalled: Sequence[Process] = (),
    ) -> None:
        services, tenant = self._services, self._services.registry.tenants[name]
        held = [holder for card in cards for holder in card.last_seen.get(name, ())]
        processes = list(signalled or dict.fromkeys(holder.process for holder in held))
        size = total_memory([holder.charged for holder in held])
        kind, deed = self._deed(name, step, spell, cards)
        message = (
            f"{_named(processes)} held {'memory' if size is None else mebibytes(size)} on GPU "
            f"{', '.join(str(card.index) for card in cards)} for "
            f"{duration_in_words(spell.seconds)} with no GPU work seen{deed}"
        )
        told = False
        if services.dry_run:
            message = f"dry run, so nothing is done: {message}"
        elif kind != "idle_swap":  # A swap needs nothing of the owner.
            uid, pids = tenant.owner.uid if tenant.owner else None, [p.pid for p in processes]
            told = await tell_owner(uid, pids, f"{tenant.name}: {message}")
        identity = cards[0].identity if len(cards) == 1 else None
        services.events.record(
            kind,
            message,
            tenant,
            gpu=identity.uuid if identity else None,
            terminal_told=told,
            tenant_bytes=size,
        )

    def _deed(
        self, name: str, step: Step, spell: Spell, cards: Sequence[Card]
    ) -> tuple[EventKind, str]:
        assert spell.rule
        if step is Step.NOTICE:
            notice = duration_in_words(spell.rule.notice)
            return "idle_warning", f"; it will be ended in {notice} unless it uses the GPU"
        if step is Step.TERM:
            return "idle_term", f"; it gets SIGTERM, and {spell.rule.grace:g} s to end"
        if step is Step.SPARE:
            return "idle_warning", f"; it is not ended, {self._why_spared(name, cards)}"
        if step is Step.WARN:
            return "idle_warning", "; please free that memory if you do not need it"
        if not self._services.dry_run and (why := self._why_unmovable(name, cards)):
            return "idle_warning", f"; it cannot be swapped out, {why}"
        return "idle_swap", "; what can move goes to the host, until its next work"

    def _why_spared(self, name: str, cards: Sequence[Card]) -> str:
        held = [holder for card in cards for holder in card.last_seen.get(name, ())]
        if why := why_never_ended(self._services, name, held):
            return why
        if any(card.instances is not None for card in cards):
            return "since MIG would hide a long kernel"
        return "since no shim counts its calls, and NVML alone can miss light work"

    def _why_unmovable(self, name: str, cards: Sequence[Card]) -> str | None:
        broker = self._node.broker
        views = [view for card in cards if (view := broker.tenant_view(name, card.index))]
        if broker.is_leaving(name) or any(view.swapped for view in views):
            return None
        if any(card.instances is not None for card in cards):
            return "since swap does nothing on a MIG card"
        if obstacle := next((view.obstacle for view in views if view.obstacle), None):
            return f"since {obstacle}"
        if any(view.resident > view.unmovable for view in views):
            return "since its memory_request keeps it there, or the host has no room"
        return "since it is small or shared, or was taken without the shim or before swap was on"
