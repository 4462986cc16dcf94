"""Puts NVML's samples, the shims' counts of calls and the gates' counters together."""

from collections.abc import Mapping, Sequence

from gpuwarden.control.idle import Use
from gpuwarden.host.procfs import Process
from gpuwarden.model.record import record
from gpuwarden.node.card import Card
from gpuwarden.node.node import Node
from gpuwarden.node.services import Services


@record
class Marks:
    """Totals that any work of one tenant's would change."""

    calls: Mapping[Process, int]  # zero where no shim counts them
    gates: Mapping[int, float]  # by GPU, its time on the card or held at the gate


def marks_of(services: Services, name: str, cards: Sequence[Card]) -> Marks:
    table, calls, gates = services.shim_server.slot_tables.get(name), {}, {}
    for card in cards:
        for holder in card.last_seen.get(name, ()):
            number = table.assigned.get(holder.process) if table else None
            count = table.pages.counters.calls(number) if table and number is not None else 0
            calls[holder.process] = count
        if counters := services.scheduler.counters(name, card.index)[0]:
            gates[card.index] = counters.charged + counters.running + counters.held
    return Marks(calls, gates)


def has_changed(before: Marks, after: Marks, *, is_ending: bool) -> bool:
    """A process that has gone may have worked first, unless it was told to go."""
    return (
        any(before.calls.get(process) != count for process, count in after.calls.items())
        or (len(after.calls) < len(before.calls) and not is_ending)
        or any(total > before.gates.get(gpu, 0) for gpu, total in after.gates.items())
    )


def use_of(node: Node, name: str, cards: Sequence[Card], marks: Marks, now: float) -> Use:
    """For a tenant whose marks have not changed."""
    if (
        node.suspender.is_suspended(name)
        or node.broker.waits_for(name)
        # It may have used a card, and left it, since the last look.
        or any(name in card.activity.worked for card in node.cards)
    ):
        return Use.WORK
    if node.services.process_table.is_blind:
        return Use.UNKNOWN
    return min(_use_on(card, name, marks, now) for card in cards)


def _use_on(card: Card, name: str, marks: Marks, now: float) -> Use:
    decision = card.plan.decisions.get(name)
    if decision is None or not card.activity.is_read(now):
        return Use.UNKNOWN
    if decision.pause and decision.throttled:
        return Use.WORK
    held = card.last_seen[name]
    is_counted = all(marks.calls.get(holder.process) for holder in held)
    if card.instances is not None or any(holder.under_mps for holder in held):
        return Use.NONE_SEEN if is_counted else Use.UNKNOWN
    if not card.activity.is_sampled(now):
        return Use.UNKNOWN
    if not is_counted:
        return Use.NONE_SEEN
    return Use.NO_CALLS if card.activity.was_busy else Use.NONE
