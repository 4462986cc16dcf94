"""Adds up what the cards' loops see, and writes it down."""

import asyncio
import math
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import ValidationError

from gpuwarden.errors import ForbiddenError, StoreError
from gpuwarden.host.procfs import boot_id
from gpuwarden.host.worker import Worker
from gpuwarden.model.event import Event
from gpuwarden.model.owner import Owner
from gpuwarden.node.caller import Caller
from gpuwarden.node.node import Node
from gpuwarden.node.stored.files import DamagedError
from gpuwarden.node.usage.amounts import CARDS, HOUR, Account, Amounts, hour_of
from gpuwarden.node.usage.meter import SETTLING, Meter
from gpuwarden.node.usage.period import parse_period
from gpuwarden.node.usage.report import Request, make_report
from gpuwarden.node.usage.store import Store
from gpuwarden.node.usage.tally import Bookmark, Moment, Tally, decayed
from gpuwarden.node.usage.views import UsageQuery, UsageReport

T = TypeVar("T")

LOOK_INTERVAL, WRITE_INTERVAL = 1.0, 30.0
LONGEST_LOOK = 3.0  # After a longer one, the agent has stood still.
FRESH_FOR = 0.2  # Reports within this time of each other share a write.
WRITE_PATIENCE, REPORT_PATIENCE = 2.0, 10.0
SUBJECT = "usage"


class UsageKeeper:
    def __init__(self, node: Node, path: Path) -> None:
        self._node, self._path, self._problems = node, path, node.services.problems
        self._meter, self._tally, self._store = Meter(node), Tally(), Store(path)
        self._writer, self._reader = Worker("usage-writer"), Worker("usage-reader")
        self._began = self._looked = self._aged = Moment.now(boot_id())
        self._present: list[Account] = []
        self._found: dict[Account, float] | None = self._already_here()  # until it has resumed
        self._write_task: asyncio.Task[None] | None = None
        self._written_at, self._tidied_at = -math.inf, time.monotonic() - HOUR + WRITE_INTERVAL
        self._damage: DamagedError | None = None  # that a report has come upon
        self._files_set_aside = 0
        self._turns: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        node.services.events.follow(self._note_event)

    async def run(self) -> None:
        for interval in chain([SETTLING], repeat(LOOK_INTERVAL)):
            self._look()
            if time.monotonic() - self._written_at >= WRITE_INTERVAL:
                self._start_write()
            await asyncio.sleep(interval)

    async def close(self) -> None:
        """Writes what is still in memory."""
        self._look()
        with suppress(TimeoutError):
            async with asyncio.timeout(WRITE_PATIENCE):
                if self._write_task:
                    await self._write_task
                await self._write()
                await self._writer.submit(self._store.close)
        self._writer.stop()
        self._reader.stop()

    def used_lately(self, owner: Owner) -> float:
        """GPU-seconds used or booked, with older use counting for less. It never waits."""
        return self._tally.lately.get(owner.key, 0.0)

    async def report(self, caller: Caller, query: UsageQuery) -> UsageReport:
        owner = None
        if caller.role == "user":
            if caller.owner is None:
                raise ForbiddenError("the agent cannot tell who you are; use its Unix socket")
            owner = caller.owner.key
        parse_period(query.since, query.until, time.time())  # Bad input need not wait its turn.
        set_aside = self._files_set_aside
        try:
            # One at a time for each user, so that a flood delays another's by one report.
            turn = self._turns.setdefault(owner, asyncio.Lock())
            async with asyncio.timeout(REPORT_PATIENCE), turn:
                await self._bring_up_to_date()
                return await self._reader.submit(self._reporting(query, owner))
        except DamagedError as error:
            if set_aside == self._files_set_aside:  # Or it would be held against the new file.
                self._damage = error
                self._start_write()
            raise StoreError(f"{self._path} {error}; a new record is being started") from None
        except sqlite3.Error as error:
            raise StoreError(f"cannot read {self._path} ({error})") from None
        except TimeoutError:
            late = f"the report was not ready within {REPORT_PATIENCE:g} s; try again"
            raise StoreError(late) from None

    def _reporting(self, query: UsageQuery, owner: str | None) -> Callable[[], UsageReport]:
        cards = {card.identity.uuid: card.index for card in self._node.cards if card.identity}
        now = self._looked.wall
        since, until = parse_period(query.since, query.until, now)
        request = Request(query.by, since, until, now, query.limit, owner, cards)
        return partial(make_report, self._path, request)

    async def _bring_up_to_date(self) -> None:
        """What cannot be written in time shows as unknown."""
        if time.monotonic() - self._written_at > FRESH_FOR:
            self._look()
            self._start_write()
        if self._write_task:
            await asyncio.wait([self._write_task], timeout=WRITE_PATIENCE)

    def _look(self) -> None:
        before, now = self._looked, Moment.now(self._looked.boot_id)
        self._looked, seconds = now, now.since(before)
        is_seen, hour, self._present = seconds <= LONGEST_LOOK, hour_of(now.wall), []
        for account, amounts in self._meter.look(time.monotonic(), seconds, seen=is_seen):
            if amounts.present and account.owner != CARDS:
                self._present.append(account)
            self._tally.note_use(account.owner, max(amounts.used, amounts.booked))
            if is_seen:
                self._tally.enter(hour, account, amounts)
            else:  # The stall may have lasted for hours.
                self._tally.enter(hour, account, Amounts(used=amounts.used))
                self._tally.spread([account], now.wall - seconds, amounts.present, Amounts.unseen)

    def _note_event(self, event: Event) -> None:
        if event.kind == "dequeued" and (waited := event.waited_seconds):
            account = Account.of_owner(event.owner, None, event.tenant)
            self._tally.spread([account], event.time - waited, waited, lambda s: Amounts(queued=s))

    def _already_here(self) -> dict[Account, float]:
        """How long each tenant on a card has been running."""
        tenants, ticks = self._node.services.registry.tenants, os.sysconf("SC_CLK_TCK")
        return {
            Account.of(tenants[tenant_id], card.identity.uuid): self._began.uptime
            - min(holder.process.start_ticks for holder in held) / ticks
            for card in self._node.cards
            for tenant_id, held in card.last_seen.items()
            if card.identity and tenant_id in tenants
        }

    def _resume(self, bookmark: Bookmark, found: dict[Account, float]) -> None:
        """The time since the record ends is unknown, for whoever was there at either end of it."""
        gap = self._began.since(bookmark.at)
        for owner, used in bookmark.lately.items():
            self._tally.note_use(owner, decayed(used, gap))
        self._tally.spread(bookmark.present, self._began.wall - gap, gap, Amounts.unseen)
        known = {(each.owner, each.gpu, each.tenant) for each in bookmark.present}
        for account, age in found.items():
            if (account.owner, account.gpu, account.tenant) not in known:
                span = min(age, gap)
                self._tally.spread([account], self._began.wall - span, span, Amounts.unseen)

    def _start_write(self) -> None:
        """In a task of its own, so that the looks go on while the disk hangs."""
        if self._write_task is None or self._write_task.done():
            self._written_at = time.monotonic()
            self._write_task = asyncio.create_task(self._write_and_tidy())

    async def _write_and_tidy(self) -> None:
        if await self._write() and time.monotonic() - self._tidied_at >= HOUR:
            self._tidied_at = time.monotonic()
            with suppress(OSError, sqlite3.Error):  # If that lasts, the next write reports it.
                await self._on_store(partial(self._store.tidy, time.time()))

    async def _write(self) -> bool:
        try:
            if self._found is not None:
                if bookmark := await self._on_store(self._read_bookmark):
                    self._resume(bookmark, self._found)
                self._found = None
            await self._write_entries()
        except (OSError, sqlite3.Error) as error:
            problem = f"cannot write {self._path} ({error}), so usage is kept only in memory"
            self._problems.report(SUBJECT, problem)
            return False
        self._problems.clear(SUBJECT)
        return True

    async def _write_entries(self) -> None:
        self._tally.age(self._looked.since(self._aged))
        self._aged, entries = self._looked, self._tally.take()
        bookmark = Bookmark.model_construct(
            at=self._looked, present=self._present, lately=dict(self._tally.lately)
        )
        try:
            await self._on_store(lambda: self._store.add(entries, bookmark.model_dump_json()))
        except (OSError, sqlite3.Error):
            self._tally.put_back(entries)
            raise

    def _read_bookmark(self) -> Bookmark | None:
        try:
            return Bookmark.model_validate_json(text) if (text := self._store.bookmark()) else None
        except ValidationError:
            raise DamagedError("is damaged (its bookmark cannot be read)") from None

    async def _on_store(self, call: Callable[[], T]) -> T:
        """If the file is damaged, the call is made on a new one."""
        damage, self._damage = self._damage, None
        if damage is None:
            try:
                return await self._writer.submit(call)
            except DamagedError as error:
                damage = error
        kept = await self._writer.submit(self._store.set_aside)
        self._damage, self._files_set_aside = None, self._files_set_aside + 1
        self._node.services.losses.causes[kept] = str(damage)
        problem = f"{self._path.name} {damage}, and is kept as {kept}; run `gpuwarden acknowledge`"
        self._problems.report(str(kept), problem)
        return await self._writer.submit(call)
