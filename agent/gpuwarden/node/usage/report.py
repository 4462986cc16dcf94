"""Answers a usage query from the stored record. It blocks, but never holds up the writer."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwarden.node.usage.amounts import COLUMNS, HOUR, NO_OWNER, Amounts, day_of, hour_of
from gpuwarden.node.usage.store import IN_MEMORY, SCALE, SUMS, noticing_damage
from gpuwarden.node.usage.views import Figures, UsageReport, UsageRow

JOULES_PER_KWH = 3.6e6
DIGITS = 9
_NOTHING = (0,) * len(COLUMNS)
_MATCH = "grouping = :grouping AND start >= :since AND start < :until"


@dataclass(frozen=True)
class Request:
    by: str
    since: float
    until: float | None
    now: float
    limit: int
    owner: str | None  # the key of the only one whose rows may be shown
    cards: Mapping[str, int]  # the node's, with their indexes


def _amounts(sums: Sequence[int | None]) -> Amounts:
    return Amounts(*((each or 0) / SCALE for each in sums))


def _figures(of: Amounts) -> dict[str, Any]:
    def hours(seconds: float) -> float:
        return round(seconds / HOUR, DIGITS)

    def unless(unknown: float, amount: float, unit: float = HOUR) -> float | None:
        return None if not amount and unknown >= of.present > 0 else round(amount / unit, DIGITS)

    unseen = min(of.unknown, of.memory_unknown)
    return {
        "gpu_hours": unless(of.unknown, of.used),
        "booked_gpu_hours": unless(unseen, of.booked),
        "held_gib_hours": unless(of.memory_unknown, of.held),
        "idle_gib_hours": unless(max(of.unknown, of.memory_unknown), of.held_idle),
        "queue_wait_hours": hours(of.queued),
        "memory_wait_hours": unless(unseen, of.memory_wait),
        "energy_kwh": unless(of.energy_unknown, of.energy, JOULES_PER_KWH),
        "unknown_hours": hours(of.unknown),
        "memory_unknown_hours": hours(of.memory_unknown),
        "energy_unknown_hours": hours(of.energy_unknown),
    }


def _rounded_down(db: sqlite3.Connection, time: float) -> int:
    """To the hour, or to the day once its hours have been rolled up."""
    query = "SELECT max(start) FROM usage WHERE grouping IN ('card', 'user') AND NOT is_hour"
    hours = "SELECT 1 FROM usage WHERE grouping = 'card' AND is_hour AND start BETWEEN ? AND ?"
    day, (last_day,) = day_of(time), db.execute(query).fetchone()
    if last_day is None or day > last_day or db.execute(hours, [day, time]).fetchone():
        return hour_of(time)
    return day


class _Reader:
    def __init__(self, db: sqlite3.Connection, request: Request) -> None:
        self._db, self._request = db, request
        self.since = _rounded_down(db, request.since)
        self.until = request.now if request.until is None else _rounded_down(db, request.until)
        self._values = {"since": self.since, "until": self.until, "owner": request.owner}
        self._match = _MATCH + (" AND owner = :owner" if request.owner else "")

    def _ask(self, query: str, grouping: str, **values: object) -> sqlite3.Cursor:
        return self._db.execute(query, self._values | values | {"grouping": grouping})

    def total(self) -> Sequence[int]:
        sums = self._ask(f"SELECT {SUMS} FROM usage WHERE {self._match}", "user").fetchone()
        return [each or 0 for each in sums]

    def cards(self) -> dict[str, Amounts]:
        query = f"SELECT name, {SUMS} FROM usage WHERE {_MATCH} GROUP BY name"
        seen = {name: _amounts(sums) for name, *sums in self._ask(query, "card")}
        return {uuid: Amounts() for uuid in self._request.cards} | seen

    def largest(self) -> list[tuple[str, str | None, Sequence[int]]]:
        """One more than the limit. Ranking first saves adding up all columns of every row."""
        by = self._request.by
        key = "name, owner" if by in ("user", "tenant") else "name"
        rows = f"FROM usage WHERE {self._match}"
        ranking = f"SELECT {key} {rows} GROUP BY {key} "
        ranking += f"ORDER BY sum(used) DESC, sum(booked) DESC, sum(held) DESC, {key} LIMIT :most"
        query = f"SELECT {SUMS} {rows} AND name = :name" + " AND owner = :its" * ("owner" in key)
        found = []
        for name, *owners in self._ask(ranking, by, most=self._request.limit + 1).fetchall():
            owner = owners[0] if owners else None
            found.append((name, owner, self._ask(query, by, name=name, its=owner).fetchone()))
        return found

    def row(self, name: str, owner: str | None, amounts: Amounts) -> UsageRow:
        figures, by = _figures(amounts), self._request.by
        if owner is None:
            index = self._request.cards.get(name) if by == "gpu" else None
            return UsageRow(name=name, index=index, **figures)
        if owner == NO_OWNER:
            return UsageRow(name=name or "(unknown owner)", **figures)
        known = self._db.execute("SELECT name FROM owners WHERE owner = ?", [owner]).fetchone()
        kind, _, number = owner.partition(":")
        person, uid = known[0] if known else owner, int(number) if kind == "uid" else None
        return UsageRow(name=person if by == "user" else name, owner=person, uid=uid, **figures)


def _as_card(tenants: Amounts, own: Amounts, period: float) -> Amounts:
    """A card's row has its idle draw too, and its unknown time is its own, not its tenants'."""
    unseen = max(period - own.present, 0.0)
    tenants.energy += own.energy
    tenants.present, tenants.unknown = own.present + unseen, own.unknown + unseen
    tenants.energy_unknown = own.energy_unknown + unseen
    tenants.memory_unknown = min(max(tenants.memory_unknown, unseen), tenants.present)
    return tenants


def make_report(path: Path, request: Request) -> UsageReport:
    """Raises DamagedError, or sqlite3.Error."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with noticing_damage(), closing(sqlite3.connect(uri, uri=True)) as db:
        db.execute(IN_MEMORY)
        db.execute("BEGIN")  # One snapshot, so that the rows add up to the total.
        reader = _Reader(db, request)
        total, cards, found = reader.total(), reader.cards(), reader.largest()
        period = max(reader.until - reader.since, 0)
        shows_cards = request.by == "gpu" and request.owner is None
        if shows_cards:
            used = {name for name, _, _ in found}
            found += [(uuid, None, _NOTHING) for uuid in cards if uuid not in used]
        rest, rows = total, []
        for name, owner, sums in found[: request.limit]:
            rest = [whole - part for whole, part in zip(rest, sums, strict=True)]
            amounts = _amounts(sums)
            if shows_cards:
                amounts = _as_card(amounts, cards.get(name, Amounts()), period)
            rows.append(reader.row(name, owner, amounts))
    is_metered = any(card.present > card.energy_unknown for card in cards.values())
    idle_energy = sum(card.energy for card in cards.values()) / JOULES_PER_KWH
    unknown = sum(max(period - card.present, 0) + card.unknown for card in cards.values())
    return UsageReport(
        by=request.by,
        since=reader.since,
        until=reader.until,
        rows=rows,
        truncated=len(found) > request.limit,
        rest=Figures(**_figures(_amounts(rest))) if any(rest) else None,
        total=Figures(**_figures(_amounts(total))),
        idle_energy_kwh=round(idle_energy, DIGITS) if is_metered and not request.owner else None,
        card_hours=round(period * len(cards) / HOUR, DIGITS),
        unknown_card_hours=round(unknown / HOUR, DIGITS),
    )
