"""Follows how long each tenant has been idle, and acts on `on_idle`."""

import asyncio
import signal
import time
from collections.abc import Sequence

from gpuwarden.control.idle import Spell, Step, Use, advance, due, rule_of, taken
from gpuwarden.model.limits import EffectiveLimits
from gpuwarden.node.card import Card
from gpuwarden.node.holders import Holder
from gpuwarden.node.idle.evidence import Marks, has_changed, marks_of, use_of
from gpuwarden.node.idle.reports import Reports
from gpuwarden.node.leftovers import Leftovers
from gpuwarden.node.memory.guard import end_idle, why_never_ended
from gpuwarden.node.node import Node

LOOK_INTERVAL = 1.0
OWN = ("run", "api")


class IdleWatch:
    def __init__(self, node: Node) -> None:
        self._node, self._services = node, node.services
        self._spells: dict[str, Spell] = {}
        self._marks: dict[str, Marks] = {}
        self._untimed: set[str] = set()  # reported
        self._reports = Reports(node)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_leftovers())  # Apart, as a search of /proc can be slow.
            while True:
                await asyncio.sleep(LOOK_INTERVAL)
                await self.review()

    async def review(self) -> None:
        self._look()
        for name in list(self._spells):
            if step := self._due(name):
                await self._take(name, step)

    async def _follow_leftovers(self) -> None:
        leftovers = Leftovers(self._services.process_table.device_file_prefix)
        cards = self._node.cards
        while True:
            await asyncio.sleep(LOOK_INTERVAL)
            found = await leftovers.review([(card.reading, card.holders) for card in cards])
            for card, on_card in zip(cards, found, strict=True):
                card.leftovers = on_card

    def _cards_of(self, name: str) -> list[Card]:
        """A card that cannot be read still counts."""
        return [card for card in self._node.cards if name in card.last_seen]

    def _look(self) -> None:
        node, now = self._node, time.monotonic()
        names = {name for card in node.cards for name in card.last_seen}
        for name in self._spells.keys() - names:
            del self._spells[name], self._marks[name]
        self._untimed &= names
        for name in names & self._services.registry.tenants.keys():
            self._look_at(name, now)
        for card in node.cards:
            card.activity.start_afresh()
            card.activity.idle_seconds = {
                name: round(spell.seconds, 1)
                for name in card.last_seen
                if (spell := self._spells.get(name)) and spell.is_known
            }

    def _look_at(self, name: str, now: float) -> None:
        cards, registry = self._cards_of(name), self._services.registry
        spell, before = self._spells.get(name), self._marks.get(name)
        marks = self._marks[name] = marks_of(self._services, name, cards)
        is_ending = spell is not None and spell.done in (Step.TERM, Step.KILL)
        if before and has_changed(before, marks, is_ending=is_ending):
            use = Use.WORK
        else:
            use = use_of(self._node, name, cards, marks, now)
        limits = [registry.limits(name, c.identity.uuid) for c in cards if c.identity]
        self._note_untimed(name, limits)
        spell = self._spells[name] = advance(spell, use, rule_of(limits), now)
        if spell.done is not Step.SWAP:
            self._node.broker.unpark(name)

    def _note_untimed(self, name: str, on_each_card: Sequence[EffectiveLimits]) -> None:
        """Only an action that was given to this very tenant. The config's are checked as read."""
        if not any(
            each.on_idle != "warn" and not each.idle_after and each.sources["on_idle"] in OWN
            for each in on_each_card
        ):
            self._untimed.discard(name)
        elif name not in self._untimed:
            self._untimed.add(name)
            message = "its on_idle never acts, since it has no idle_after; set that too"
            tenant = self._services.registry.tenants[name]
            self._services.events.record("limit_ignored", message, tenant)

    def _held(self, name: str) -> list[Holder]:
        return [holder for card in self._cards_of(name) for holder in card.last_seen[name]]

    def _is_present(self, name: str) -> bool:
        return name in self._services.registry.tenants and bool(self._cards_of(name))

    def _due(self, name: str) -> Step | None:
        spell = self._spells[name]
        if spell.rule is None or not self._is_present(name):
            return None
        return due(spell, may_end=not why_never_ended(self._services, name, self._held(name)))

    async def _take(self, name: str, step: Step) -> None:
        cards, spell = self._cards_of(name), self._spells[name]
        if step in (Step.TERM, Step.KILL) and not self._services.dry_run:
            await self._end(name, step, cards)
            return
        self._spells[name] = taken(spell, step)
        if step is Step.SWAP:
            self._node.broker.park(name)
        if step is not Step.KILL:
            await self._reports.announce(name, step, spell, cards)

    async def _end(self, name: str, step: Step, cards: Sequence[Card]) -> None:
        """Nothing is awaited between the last look and the signal."""
        readings = await asyncio.gather(*(card.read_holders_again() for card in cards))
        if any(holders is None for holders, _ in readings) or not self._is_present(name):
            return
        self._look_at(name, time.monotonic())
        held = [holder for holders, _ in readings if holders for holder in holders.get(name, ())]
        if self._due(name) is not step or {h.process for h in held} != set(self._marks[name].calls):
            return
        number = signal.SIGTERM if step is Step.TERM else signal.SIGKILL
        taken_at = min(at for _, at in readings)
        if ended := end_idle(self._services, name, held, taken_at, number):
            spell = self._spells[name] = taken(self._spells[name], step)
            if step is Step.TERM:
                await self._reports.announce(name, step, spell, cards, ended)
