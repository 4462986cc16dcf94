"""The native pacer: passes it orders, and hears which of them it cannot carry out."""

import asyncio
import errno
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from gpuwarden.enforce.child import Child
from gpuwarden.enforce.contract import NANOSECONDS
from gpuwarden.enforce.order import CGROUP_AT, Order, Report
from gpuwarden.errors import UserError
from gpuwarden.host.native import native_path
from gpuwarden.host.procfs import Process
from gpuwarden.model.record import record

FAILURE_LASTS = 1.5  # It is reported again with each order.


@record
class Pace:
    """Take the turns of that row, or with no scheduler, run for `length` seconds of each period."""

    period: float
    length: float
    serial: int = 0


def release_all(journal: Path) -> list[int]:
    """End any running pacer, undo each stop that the journal records, and return the pids."""
    if not journal.parent.is_dir():
        return []
    command = [str(native_path("gw-pacer")), "release", str(journal)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise UserError(done.stderr.strip() or f"the pacer exited with {done.returncode}")
    return [int(line) for line in done.stdout.split()]


class Pacer(Child):
    """Each one first undoes what the last left stopped. With none, paused tenants run freely."""

    def __init__(self, journal: Path, longest_stop: float, turns: socket.socket) -> None:
        super().__init__("pacer", ["gw-pacer", "serve"], {"STOPS_JOURNAL": str(journal)}, turns)
        self._journal, self._longest_stop = journal, longest_stop
        self._failures: dict[Process, tuple[str, float]] = {}  # why, and when it was last so

    @property
    def damaged_journals(self) -> list[Path]:
        """Damaged or newer journals that a pacer has kept aside, at its start or since."""
        return sorted(self._journal.parent.glob(f"{self._journal.name}.damaged-*"))

    async def _greet(self) -> None:
        if error := Report.from_buffer_copy(await self._first_message()).error:
            raise UserError(os.strerror(error))

    def order(
        self, process: Process, pace: Pace | None, cgroup: Path | None = None, wrappers: int = 0
    ) -> None:
        """An order lapses after a second, so losing one errs toward letting the process run."""
        order = Order(wrappers=wrappers, target=(process.pid, process.start_ticks))
        if pace:
            order.period_ns = round(pace.period * NANOSECONDS)
            order.serial = pace.serial
            order.length_ns = round(pace.length * NANOSECONDS)
            order.longest_stop_ns = round(self._longest_stop * NANOSECONDS)
        if self._socket is not None:
            try:
                self._socket.send(bytes(order)[:CGROUP_AT] + os.fsencode(cgroup or ""))
            except ConnectionError:
                pass  # It has died, and is about to be replaced.
            except OSError as error:
                self._note_failure(process, f"the pacer takes no orders ({error.strerror})")

    def obstacle(self, process: Process) -> str | None:
        """Why its orders are not being carried out, as of the last `listen`."""
        return self.problem or self._failures.get(process, (None,))[0]

    def listen(self) -> None:
        while self._heard_at and (message := self._receive()):
            report = Report.from_buffer_copy(message)
            if error := report.error:
                cause = "no slot is free" if error == errno.ENOSPC else os.strerror(error)
                process = Process(report.pid, report.start_ticks)
                self._note_failure(process, f"the pacer cannot hold it ({cause})")
        since = time.monotonic() - FAILURE_LASTS
        self._failures = {key: entry for key, entry in self._failures.items() if entry[1] > since}

    async def stop(self) -> None:
        await super().stop()
        with suppress(OSError, UserError):  # The pacer or its rescuer has resumed everyone anyway.
            await asyncio.to_thread(release_all, self._journal)

    def _note_failure(self, process: Process, cause: str) -> None:
        self._failures[process] = cause, time.monotonic()
