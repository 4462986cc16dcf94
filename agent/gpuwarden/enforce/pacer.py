"""Starts the native pacer, passes it orders, and replaces it if it dies or hangs."""

import asyncio
import os
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuwarden.errors import UserError
from gpuwarden.native import native_path
from gpuwarden.procfs import Process

_ORDER = struct.Struct("qqqqqQ")  # struct order in native/pacer/order.h, up to the cgroup
_NANOSECONDS = 1e9
CHECK_INTERVAL = 0.4
REST_AFTER_RESTART = 0.05  # so that one that always dies cannot take the whole loop
ANSWER_PATIENCE = 0.5
START_PATIENCE = 5.0


@dataclass(frozen=True)
class Pace:
    """Run for `length` seconds of each period, from `offset` into it."""

    period: float
    offset: float
    length: float


def release_all(journal: Path) -> list[int]:
    """End any running pacer, undo each stop that the journal records, and return the pids."""
    if not journal.parent.is_dir():
        return []
    command = [str(native_path("gw-pacer")), "release", str(journal)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise UserError(done.stderr.strip() or f"the pacer exited with {done.returncode}")
    return [int(line) for line in done.stdout.split()]


class Pacer:
    def __init__(self, journal: Path, longest_stop: float) -> None:
        self._journal, self._longest_stop = journal, longest_stop
        self._socket: socket.socket | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._asked_at: float | None = None

    async def start(self) -> None:
        """The new pacer first undoes whatever its predecessor left stopped."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._child = self._spawn(theirs)
        ours.setblocking(False)
        self._socket, self._asked_at = ours, None
        with suppress(TimeoutError):
            async with asyncio.timeout(START_PATIENCE):
                if await asyncio.get_running_loop().sock_recv(ours, 1):
                    return
        raise UserError(f"the pacer did not start; check that {self._journal} can be written")

    def _spawn(self, orders: socket.socket) -> subprocess.Popen[bytes]:
        # A session of its own, so that Ctrl-Z or a signal to the agent's group leaves it running.
        # Its command line does not name gpuwarden, so that `pkill -f` spares it too.
        return subprocess.Popen(
            ["gw-pacer", "serve", self._journal.name],
            executable=native_path("gw-pacer").absolute(),
            cwd=self._journal.parent,
            stdin=orders.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    async def supervise(self, on_restart: Callable[[], None]) -> None:
        while True:
            await self._rest_while_it_lives()
            if not self._is_healthy():
                await self._end(patience=0)
                await self.start()
                on_restart()
                await asyncio.sleep(REST_AFTER_RESTART)

    async def _rest_while_it_lives(self) -> None:
        """Until it is replaced, nothing would thaw a frozen job if the agent died too."""
        if self._child is None or self._child.poll() is not None:
            return
        loop, died = asyncio.get_running_loop(), asyncio.Event()
        with ExitStack() as stack, suppress(TimeoutError):
            with suppress(OSError):  # With no descriptor to spare, the next check finds it.
                pidfd = os.pidfd_open(self._child.pid)
                stack.callback(os.close, pidfd)
                loop.add_reader(pidfd, died.set)
                stack.callback(loop.remove_reader, pidfd)
            async with asyncio.timeout(CHECK_INTERVAL):
                await died.wait()

    def order(self, process: Process, pace: Pace | None, cgroup: Path | None = None) -> None:
        """An order lapses after a second, so losing one errs toward letting the process run."""
        times = (pace.period, pace.offset, pace.length, self._longest_stop) if pace else (0,) * 4
        nanoseconds = (round(seconds * _NANOSECONDS) for seconds in times)
        message = _ORDER.pack(*nanoseconds, process.pid, process.start_ticks)
        message += os.fsencode(cgroup or "")
        if self._socket is None:
            return
        with suppress(OSError):
            if pace is None:
                self._socket.send(message)
            else:
                with process.pidfd() as pidfd:
                    socket.send_fds(self._socket, [message], [pidfd])
            self._asked_at = self._asked_at or time.monotonic()

    async def stop(self) -> None:
        await self._end(patience=1)
        await asyncio.to_thread(release_all, self._journal)

    def _is_healthy(self) -> bool:
        if self._socket is None or self._child is None or self._child.poll() is not None:
            return False
        with suppress(OSError):
            while self._socket.recv(1):
                self._asked_at = None
        return self._asked_at is None or time.monotonic() - self._asked_at < ANSWER_PATIENCE

    async def _end(self, patience: float) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
        if self._child is not None:
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._child.wait, patience)
            self._child.kill()
            await asyncio.to_thread(self._child.wait)
