"""Takes rows at a steady interval, and hands them to each output."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuwarden.telemetry import points, prometheus
from gpuwarden.telemetry.history import History
from gpuwarden.telemetry.metrics import Row

log = logging.getLogger(__name__)

# So that timer jitter cannot put two points in one of a dashboard's buckets, and none in the next.
PAST_THE_MARK = 0.02
# Between cards: long enough for the loop to see a request through.
BREATH = 0.002

Sink = Callable[[Sequence[str]], None]
Collect = Callable[[], Iterable[Sequence[Row]]]


class Feed:
    def __init__(self, interval: float, history_seconds: float, *, hami_names: bool) -> None:
        self.interval, self._hami_names = interval, hami_names
        self.history = History(history_seconds, interval)
        self.sink: Sink | None = None  # of line protocol; it must not block
        self._latest: Sequence[Row] = ()
        self._exposition: asyncio.Future[bytes] | None = None
        self._increases = points.Increases()
        self._has_failed = False

    async def run(self, collect: Collect) -> None:
        try:
            while True:
                for _ in self._taking(collect):
                    await asyncio.sleep(BREATH)
                await asyncio.sleep(self.interval - time.time() % self.interval + PAST_THE_MARK)
        finally:
            self.take(collect)  # What the counters have gained since the last point.

    def take(self, collect: Collect) -> None:
        list(self._taking(collect))

    def _taking(self, collect: Collect) -> Iterator[None]:
        """Yields where it may be interrupted."""
        try:
            rows: list[Row] = []
            now = time.time()
            for part in collect():
                rows += part
                yield
            self._latest, self._exposition = rows, None
            self.history.add(self._latest, now)
            if self.sink:
                self.write(self._increases.of(self._latest), now)
        except Exception:
            # Ending here would end the agent, and with it every limit.
            self._latest, self._exposition = (), None
            if not self._has_failed:
                log.exception("metrics could not be collected; trying on")
            self._has_failed = True

    def write(self, rows: Sequence[Row], when: float) -> None:
        if self.sink:
            self.sink([line for row in rows if (line := points.line(row, round(when * 1e9)))])

    async def exposition(self) -> bytes:
        """Made once for each set of rows, and in a thread, so that scrapes cannot delay control."""
        if self._exposition is None:
            make = asyncio.to_thread(
                prometheus.exposition, self._latest, hami_names=self._hami_names
            )
            self._exposition = asyncio.ensure_future(make)
        return await asyncio.shield(self._exposition)
