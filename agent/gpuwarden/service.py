"""What the agent tells systemd, when systemd started it."""

import asyncio
import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

# Each GPU's loop ends a tick within its NVML deadlines even if the card hangs.
LONGEST_TICK = 3.0
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}
_ERROR_PRIORITY = 3


class _JournalFormatter(logging.Formatter):
    """The journal adds the time, and takes a priority from the start of each line."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_PRIORITIES.get(record.levelno, _ERROR_PRIORITY)}>"
        return prefix + super().format(record).replace("\n", f"\n{prefix}")


def start_logging() -> None:
    stream, handler = os.fstat(sys.stderr.fileno()), logging.StreamHandler()
    if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
        handler.setFormatter(_JournalFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, or `podman` would pass it on and report as if it were us.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6

    def tell(self, *fields: str) -> None:
        if not self._address:
            return
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto("\n".join(fields).encode(), socket.MSG_DONTWAIT, address)

    async def feed_watchdog(self, oldest_tick: Callable[[], float]) -> None:
        """`oldest_tick` gives when the slowest GPU's loop last finished a tick."""
        if not self._watchdog_seconds:
            await asyncio.Event().wait()
        while True:
            if time.monotonic() - oldest_tick() < LONGEST_TICK:
                self.tell("WATCHDOG=1")
            await asyncio.sleep(self._watchdog_seconds / 4)
