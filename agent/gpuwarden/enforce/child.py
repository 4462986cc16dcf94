"""A native child of the agent, which is replaced if it dies or its heart stops."""

import asyncio
import os
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from gpuwarden.errors import UserError
from gpuwarden.host.native import native_path

CHECK_INTERVAL = 0.4
REST_AFTER_RESTART = 0.05  # so that one that always dies cannot take the whole loop
LONGEST_SILENCE = 0.7  # Its heart beats five times a second.
POLL_INTERVAL = 0.005
START_PATIENCE = 5.0
LONGEST_MESSAGE = 64


class Child(ABC):
    """Its standard input is a socket to us, and its standard output is `turns`."""

    def __init__(
        self, name: str, command: Sequence[str], variables: Mapping[str, str], turns: socket.socket
    ) -> None:
        self.problem: str | None = None  # why there is none
        self._name, self._command, self._variables, self._turns = name, command, variables, turns
        self._socket: socket.socket | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._heard_at = 0.0

    @abstractmethod
    def listen(self) -> None:
        """Takes in all that it has said."""

    @abstractmethod
    async def _greet(self) -> None:
        """Raises UserError if it has not started well."""

    async def start(self) -> None:
        """A failure only sets `problem`."""
        try:
            self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._socket.setblocking(False)
            with theirs:
                self._child = self._spawn(theirs)
            await self._greet()
            self.problem = None
        except (OSError, UserError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).partition("; ")[0]
            self.problem = f"the {self._name} cannot be started ({cause or 'it does not answer'})"
            await self._end(patience=0)

    async def stop(self) -> None:
        await self._end(patience=1)

    async def supervise(self, on_restart: Callable[[], None]) -> None:
        while True:
            await self._rest_while_it_lives()
            if not self._is_healthy():
                await self._end(patience=0)
                await self.start()
                if not self.problem:
                    on_restart()
                await asyncio.sleep(CHECK_INTERVAL if self.problem else REST_AFTER_RESTART)

    def _spawn(self, theirs: socket.socket) -> subprocess.Popen[bytes]:
        # A session of its own, so that Ctrl-Z or a signal to the agent's group leaves it running.
        # Its command line does not name gpuwarden, so that `pkill -f` spares it too.
        return subprocess.Popen(
            self._command,
            executable=native_path(self._command[0]),
            env={**os.environ, **self._variables},
            stdin=theirs.fileno(),
            stdout=self._turns.fileno(),
            start_new_session=True,
        )

    async def _first_message(self) -> bytes:
        assert self._child
        async with asyncio.timeout(START_PATIENCE):
            while not (message := self._receive()) and self._child.poll() is None:  # noqa: ASYNC110
                await asyncio.sleep(POLL_INTERVAL)
        if not (message := message or self._receive()):
            raise UserError(f"it exited with {self._child.returncode}")
        return message

    async def _rest_while_it_lives(self) -> None:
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

    def _receive(self) -> bytes | None:
        with suppress(OSError):
            if self._socket is not None and (message := self._socket.recv(LONGEST_MESSAGE)):
                self._heard_at = time.monotonic()
                return message
        return None

    def _is_healthy(self) -> bool:
        if self._socket is None or self._child is None or self._child.poll() is not None:
            return False
        self.listen()
        return time.monotonic() - self._heard_at < LONGEST_SILENCE

    async def _end(self, patience: float) -> None:
        """Waits without a thread, since there may be none to be had."""
        if self._socket is not None:
            self._socket.close()
        self._socket, self._heard_at = None, 0.0  # Its successor's first message is for `_greet`.
        began = time.monotonic()
        while self._child is not None and self._child.poll() is None:
            waited = time.monotonic() - began
            if waited >= patience:
                self._child.kill()
            if waited >= patience + LONGEST_SILENCE:  # It is stuck in the kernel.
                break
            await asyncio.sleep(POLL_INTERVAL)
