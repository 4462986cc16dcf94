"""Sends points to InfluxDB, and keeps them on disk while it is away."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gpuwarden.config.sections import InfluxSettings
from gpuwarden.host.rates import Backoff, Bucket
from gpuwarden.telemetry.influx.answers import Outage, Refused
from gpuwarden.telemetry.influx.connection import Connection
from gpuwarden.telemetry.influx.outbox import InfluxStats, Outbox, Parcel
from gpuwarden.telemetry.influx.spool import BATCH_BYTES
from gpuwarden.text import MIB, printable

log = logging.getLogger(__name__)

LONGEST_BACKOFF = 30.0
_BACKLOG_PAUSE = 0.02  # Catching up must not take the whole of the loop, or of the server.
# InfluxDB 3 answers only after it flushes its log, which it does once a second.
_SLOWEST_WRITE_SECONDS = 1.5
_LAST_SAVE_SECONDS = 1.0


class InfluxOutput:
    """Used from the event loop only. `on_change` gets each new problem, and None on recovery."""

    def __init__(
        self, settings: InfluxSettings, spool_folder: Path, on_change: Callable[[str | None], None]
    ) -> None:
        self.stats = InfluxStats()
        self._flush_seconds, self._address = settings.flush_seconds, settings.url
        self._spool_folder, self._on_change = spool_folder, on_change
        self._connection = Connection(settings)
        self._outbox = Outbox(spool_folder, settings.spool_mib * MIB, self.stats)
        self._backoff = Backoff(settings.flush_seconds, LONGEST_BACKOFF)
        self._backlog_backoff = Backoff(settings.flush_seconds, LONGEST_BACKOFF)
        self._flush_at = 0.0
        self._interrupted_lines = 0  # the size of the piece at which an outage stopped a split
        self._sending_since: float | None = None
        self._outage: Outage | None = None
        self._announced: tuple[str | None, bool] = (None, False)
        self._warnings = Bucket(a_second=1 / 60, burst=0)

    def submit(self, lines: Sequence[str]) -> None:
        self._outbox.add(line.encode(errors="replace") for line in lines if line)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._outbox.check_disk())
            tasks.create_task(self._repeat(self._send_next))
            tasks.create_task(self._repeat(self._save_if_stalled))

    async def close(self) -> None:
        """After `run` has ended. A server that was keeping up gets one short, last write."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SLOWEST_WRITE_SECONDS):
                was_stalled = self._is_stalled()
                await self._outbox.settle()
                if not was_stalled and (parcel := self._outbox.take_fresh()):
                    await self._deliver(parcel)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_SAVE_SECONDS):
                await self._outbox.settle()
                await self._outbox.save()
        dropped = self.stats.dropped
        self._outbox.abandon()
        if lost := self.stats.dropped - dropped:
            log.warning("lost %d points that could be neither sent nor spooled", lost)
        with suppress(TimeoutError):
            async with asyncio.timeout(0.25):
                await self._connection.close()

    async def _repeat(self, step: Callable[[], Awaitable[float]]) -> None:
        """Each step says how long to rest before the next."""
        while True:
            try:
                rest = await step()
                self._announce()
            except Exception:
                rest = self._flush_seconds
                if self._warnings.take(time.monotonic()):
                    log.exception("the InfluxDB output failed, and will go on")
            await asyncio.sleep(rest)

    async def _send_next(self) -> float:
        now = time.monotonic()
        if now < self._backoff.until:
            return self._backoff.until - now
        if now >= self._flush_at or self._outbox.waiting_bytes >= BATCH_BYTES:
            self._flush_at = now + self._flush_seconds
            if parcel := self._outbox.take_fresh():
                await self._deliver(parcel)
                await self._outbox.settle()
                if self._outage:
                    return 0.0
        was_up = self._outage is None
        if (now >= self._backlog_backoff.until or not was_up) and (
            parcel := await self._outbox.take_spooled()
        ):
            await self._deliver(parcel)
            # A server that takes all but this batch must not be kept from fresh points by it.
            suspect = was_up and self._outage is not None
            if suspect:
                self._backlog_backoff.fail(time.monotonic())
            elif was_up:
                self._backlog_backoff.succeed()
            await self._outbox.settle(suspect)
            return _BACKLOG_PAUSE
        if self._outbox.waiting_bytes >= BATCH_BYTES:
            return _BACKLOG_PAUSE
        return self._flush_at - time.monotonic()

    async def _deliver(self, parcel: Parcel) -> None:
        """Narrows a refusal down to its lines. Sending a stored point again changes nothing."""
        self._sending_since = time.monotonic()
        # Under a rate limit, a split that began afresh each time might never reach its end.
        lines, first = parcel.unsent(), self._interrupted_lines
        if 0 < first < len(lines):
            parcel.pieces = [lines[first:], lines[:first]]
        while parcel.pieces:
            lines = parcel.pieces[-1]
            answer = await self._connection.write(lines)
            if isinstance(answer, Outage):
                self._outage, self.stats.up = answer, False
                if len(parcel.pieces) > 1:
                    self._interrupted_lines = len(lines)
                self._backoff.fail(time.monotonic(), answer.retry_after)
                break
            parcel.pieces.pop()
            if isinstance(answer, Refused) and len(lines) > 1:
                # Sorted, because the lines of one series tend to be refused together.
                lines, half = sorted(lines), len(lines) // 2
                parcel.pieces += [lines[half:], lines[:half]]
                continue
            self._outage, self.stats.up, self._interrupted_lines = None, True, 0
            self._backoff.succeed()
            rejected = 1 if isinstance(answer, Refused) else min(answer.rejected, len(lines))
            self.stats.written += len(lines) - rejected
            self.stats.rejected += rejected
            if rejected and self._warnings.take(time.monotonic()):
                log.warning("InfluxDB rejects points, which are not sent again (%s)", answer.reason)
        self._sending_since = None

    async def _save_if_stalled(self) -> float:
        if self._is_stalled():
            await self._outbox.save()
        elif self._outbox.disk_error:
            await self._outbox.check_disk()
        return self._flush_seconds * (1 if self._outbox.disk_error else 0.25)

    def _is_stalled(self) -> bool:
        since = self._sending_since
        is_slow = since is not None and time.monotonic() - since > _SLOWEST_WRITE_SECONDS
        return is_slow or self._outage is not None

    def _announce(self) -> None:
        outage, disk_error = self._outage, self._outbox.disk_error
        state = (outage.kind if outage else None, disk_error is not None)
        if state == self._announced:
            return
        self._announced = state
        problems = [f"InfluxDB at {self._address} {outage.problem}"] if outage else []
        if disk_error:
            problems.append(
                f"The spool in {self._spool_folder} has stopped ({disk_error.strerror}); "
                "free some space there, or make it writable"
            )
        self._on_change(printable(". ".join(problems)) or None)
