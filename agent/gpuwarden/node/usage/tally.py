"""What has been counted but not yet written, and each owner's recent use."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from heapq import nlargest
from typing import Self

from pydantic import BaseModel

from gpuwarden.node.usage.amounts import CARDS, DAY, Account, Amounts, by_hour
from gpuwarden.node.usage.store import Entries

HALF_LIFE = 7 * DAY
MOST_OWNERS = 4096  # whose recent use is remembered
# Past these an owner's entries lose their tenant, and then all are entered in one hour.
MOST_OF_OWNER, MOST_ENTRIES = 4096, 30_000
LONGEST_SPAN = 7 * DAY  # of one outage or wait that is spread over its hours


class Moment(BaseModel):
    wall: float
    boot_id: str
    uptime: float  # which counts a suspend of the machine too

    @classmethod
    def now(cls, boot_id: str) -> Self:
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        return cls(wall=time.time(), boot_id=boot_id, uptime=uptime)

    def since(self, then: "Moment") -> float:
        """The wall clock can be stepped, so it is asked only across a reboot."""
        is_same_boot = self.boot_id == then.boot_id
        return max(self.uptime - then.uptime if is_same_boot else self.wall - then.wall, 0.0)


class Bookmark(BaseModel):
    """Where the record ends. The next agent goes on from it."""

    at: Moment
    present: list[Account]
    lately: dict[str, float]


class Tally:
    def __init__(self) -> None:
        self.lately: dict[str, float] = {}  # by the owner's key
        self._entries: dict[tuple[int, Account], Amounts] = {}
        self._counts: Counter[str] = Counter()
        self._last_hours: dict[Account, int] = {}

    def enter(self, hour: int, account: Account, amounts: Amounts) -> None:
        """It may keep `amounts`. Totals stay right however long nothing can be written."""
        if (hour, account) not in self._entries:
            is_full = len(self._entries) >= MOST_ENTRIES
            if is_full or self._counts[account.owner] >= MOST_OF_OWNER:
                account = account._replace(tenant=None, labels=())
            if is_full:
                hour = self._last_hours.setdefault(account, hour)
        if had := self._entries.get((hour, account)):
            had.add(amounts)
        else:
            self._entries[hour, account] = amounts
            self._counts[account.owner] += 1

    def spread(
        self,
        accounts: Iterable[Account],
        start: float,
        seconds: float,
        amounts: Callable[[float], Amounts],
    ) -> None:
        """What is over the longest span goes to the last hour of that."""
        pieces = list(by_hour(start, min(seconds, LONGEST_SPAN)))
        if seconds > LONGEST_SPAN:
            pieces.append((pieces[-1][0], seconds - LONGEST_SPAN))
        for account in accounts:
            for hour, part in pieces:
                self.enter(hour, account, amounts(part))

    def take(self) -> Entries:
        entries, self._entries = self._entries, {}
        self._counts, self._last_hours = Counter(), {}
        return entries

    def put_back(self, entries: Entries) -> None:
        newer = self.take()
        self._entries = dict(entries)
        self._counts.update(account.owner for _, account in entries)
        for (hour, account), amounts in newer.items():
            self.enter(hour, account, amounts)

    def note_use(self, owner: str, seconds: float) -> None:
        if seconds and owner != CARDS:
            self.lately[owner] = self.lately.get(owner, 0.0) + seconds

    def age(self, seconds: float) -> None:
        kept = nlargest(MOST_OWNERS, self.lately.items(), key=lambda each: each[1])
        self.lately = {owner: decayed(used, seconds) for owner, used in kept}


def decayed(amount: float, seconds: float) -> float:
    return float(amount * 0.5 ** (seconds / HALF_LIFE))
