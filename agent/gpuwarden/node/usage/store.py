"""The record of usage, in SQLite. Every call may block.

Each amount is entered once for each way of grouping, so that a report reads only its own rows, in
order. Rows by user and by GPU are totals. Rows by tenant and by label are details: users choose
those names, so they are bounded for each owner, and a report shows what they lack as the rest.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuwarden.node.stored.files import DamagedError
from gpuwarden.node.stored.losses import ASIDE
from gpuwarden.node.usage.amounts import CARDS, COLUMNS, DAY, Account, Amounts, day_of

VERSION = 1
SCALE = 1000  # Amounts are stored as whole thousandths, which are small and add up exactly.
HOURS_KEPT_FOR = 7 * DAY
MOST_DAYS, MOST_TOTALS = 800, 2_000_000
MOST_DETAILS, MOST_DETAILS_OF_OWNER = 1_000_000, 100_000  # of days; hours get a quarter as many
MOST_NEW_DETAILS = 2048  # of one owner in one hour

Entries = Mapping[tuple[int, Account], Amounts]  # by the hour's start

# The service has no folder for temporary files, so no query here may sort the whole table.
IN_MEMORY = "PRAGMA temp_store = MEMORY"
SUMS = ", ".join(f"sum({name})" for name in COLUMNS)
_IS_TOTAL = "grouping IN ('user', 'gpu', 'card')"
_KEY = "grouping, name, owner, start, is_hour"
_SCHEMA = f"""
BEGIN;
CREATE TABLE usage (
    grouping TEXT, name TEXT, owner TEXT, start INTEGER, is_hour INTEGER,
    {", ".join(f"{name} INTEGER NOT NULL" for name in COLUMNS)},
    PRIMARY KEY ({_KEY})
) WITHOUT ROWID;
CREATE TABLE owners (owner TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE bookmark (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_OR_ADD = f"ON CONFLICT ({_KEY}) DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in COLUMNS
)
_ADD = f"INSERT INTO usage VALUES (?, ?, ?, ?, 1{', ?' * len(COLUMNS)}) {_OR_ADD}"
# SQLITE_ERROR is what a missing table or column gives.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


@contextmanager
def noticing_damage() -> Iterator[None]:
    """Raises DamagedError for a bad file. Other errors, such as a full disk, may pass."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
            raise DamagedError(f"is damaged ({error})") from None
        raise


def fair_level(counts: list[int], room: int) -> int:
    """The most that any one may keep, so that all fit and only the largest lose."""
    for left, count in zip(range(len(counts), 0, -1), sorted(counts), strict=True):
        if count * left > room:
            return room // left
        room -= count
    return max(counts, default=0)


class Store:
    """The one writer. Use it from one thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._details: dict[tuple[int, str], set[int]] = defaultdict(set)

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def set_aside(self) -> Path:
        """Returns where the file now is. The next call starts a new one."""
        self.close()
        kept = self._path.rename(f"{self._path}{ASIDE}{time.time_ns() // 1_000_000}")
        with suppress(FileNotFoundError):
            Path(f"{self._path}-wal").rename(f"{kept}-wal")
        Path(f"{self._path}-shm").unlink(missing_ok=True)
        return kept

    def bookmark(self) -> str | None:
        with self._transaction() as db:
            return next((str(text) for (text,) in db.execute("SELECT json FROM bookmark")), None)

    def add(self, entries: Entries, bookmark: str) -> None:
        """All of it is written or none, so the bookmark always says where the record ends."""
        rows: dict[tuple[str, str, str, int], list[int]] = {}
        for (hour, account), amounts in entries.items():
            values = [round(getattr(amounts, name) * SCALE) for name in COLUMNS]
            for grouping, name in self._groups(hour, account):
                key = grouping, name, account.owner, hour
                had = rows.get(key)
                rows[key] = list(map(int.__add__, had, values)) if had else values
        names = {account.owner: account.owner_name for _, account in entries}
        with self._transaction() as db:
            db.executemany(_ADD, ((*key, *values) for key, values in rows.items()))
            db.executemany("REPLACE INTO owners VALUES (?, ?)", names.items())
            db.execute("REPLACE INTO bookmark VALUES (0, ?)", [bookmark])
        newest = max((hour for hour, _ in entries), default=None)
        for past in [key for key in self._details if newest not in (None, key[0])]:
            del self._details[past]

    def tidy(self, now: float) -> None:
        """Rolls old hours up into days, and drops what is over the bounds."""
        with self._transaction() as db:
            old = f"FROM usage WHERE is_hour AND start < {day_of(now - HOURS_KEPT_FOR)}"
            db.execute(
                f"INSERT INTO usage SELECT grouping, name, owner, day_of(start), 0, "
                f"{', '.join(COLUMNS)} {old} {_OR_ADD}"
            )
            db.execute(f"DELETE {old}")
            _drop_oldest(db)
            _drop_smallest(db, is_hour=False, part=1)
            _drop_smallest(db, is_hour=True, part=4)
            db.execute(
                "DELETE FROM owners WHERE owner NOT IN "
                "(SELECT DISTINCT owner FROM usage WHERE grouping = 'user')"
            )

    def _groups(self, hour: int, account: Account) -> Iterator[tuple[str, str]]:
        if account.owner == CARDS:
            yield "card", account.gpu or ""
            return
        yield "user", ""
        if account.gpu:
            yield "gpu", account.gpu
        if account.tenant is None:
            return
        known = self._details[hour, account.owner]
        for group in (("tenant", account.tenant), *((f"label:{k}", v) for k, v in account.labels)):
            if len(known) < MOST_NEW_DETAILS:
                known.add(hash(group))
            if hash(group) in known:
                yield group

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if not self._path.exists():  # It may have been removed from under the connection.
            self.close()
        with noticing_damage():
            db = self._connection = self._connection or self._open()
            with db:
                yield db

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.touch(0o600)  # Users may read only their own rows.
        db = sqlite3.connect(self._path)
        try:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise DamagedError(f"has format {version}, from a newer gpuwarden")
            # With a write-ahead log, a report and the writer never wait for each other.
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA journal_size_limit = 4194304")
            db.execute(IN_MEMORY)
            db.create_function("day_of", 1, day_of, deterministic=True)
            if version < VERSION:
                db.executescript(_SCHEMA)
        except BaseException:
            db.close()
            raise
        return db


def _count_by(db: sqlite3.Connection, column: str, rows: str) -> dict[Any, int]:
    """GROUP BY would sort them all."""
    db.execute("CREATE TEMP TABLE IF NOT EXISTS counts (value PRIMARY KEY, count) WITHOUT ROWID")
    db.execute("DELETE FROM counts")
    db.execute(
        f"INSERT INTO counts SELECT {column}, 1 {rows} "
        "ON CONFLICT (value) DO UPDATE SET count = count + 1"
    )
    return dict(db.execute("SELECT * FROM counts"))


def _drop_oldest(db: sqlite3.Connection) -> None:
    """Days are counted and not dated, so that a clock that leaps ahead erases nothing."""
    counts = _count_by(db, "start", f"FROM usage WHERE {_IS_TOTAL} AND NOT is_hour")
    rows = 0
    for days, (start, count) in enumerate(sorted(counts.items(), reverse=True), 1):
        rows += count
        if days > MOST_DAYS or rows > MOST_TOTALS:
            db.execute("DELETE FROM usage WHERE start <= ? AND NOT is_hour", [start])
            return


def _drop_smallest(db: sqlite3.Connection, *, is_hour: bool, part: int) -> None:
    details = f"FROM usage WHERE NOT {_IS_TOTAL} AND is_hour = {is_hour:d}"
    counts = _count_by(db, "owner", details)
    level = fair_level(list(counts.values()), MOST_DETAILS // part)
    level = min(level, MOST_DETAILS_OF_OWNER // part)
    for owner, count in counts.items():
        if count > level:
            db.execute(
                f"DELETE FROM usage WHERE ({_KEY}) IN (SELECT {_KEY} {details} AND owner = ? "
                "ORDER BY used + booked, held, start LIMIT ?)",
                [owner, count - level],
            )
