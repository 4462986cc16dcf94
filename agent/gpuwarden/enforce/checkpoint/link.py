"""Starts a checkpoint child, and has it take steps."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpuwarden.errors import ConflictError
from gpuwarden.host.procfs import Process

# A step may take this long, and as long as its memory would at this speed. An H100 is faster.
PATIENCE, SLOWEST = 30, 512 << 20
EXITS_WITHIN = 1.0

Step = Literal["check", "lock", "checkpoint", "unlock", "restore"]


@dataclass(frozen=True)
class Checkpointer:
    lock: Path
    simulation: Mapping[str, str]  # the environment of the simulated driver, if that is in use

    @asynccontextmanager
    async def child(
        self, sizes: Mapping[Process, Mapping[str, int]]
    ) -> AsyncIterator[Callable[[Step], Awaitable[Any]]]:
        """Takes what each holds, by UUID. A step that fails raises ConflictError."""
        patience = PATIENCE + sum(sum(held.values()) for held in sizes.values()) // SLOWEST
        processes = [(each.pid, each.start_ticks, held) for each, held in sizes.items()]
        job = {"lock": str(self.lock), "patience": patience, "processes": processes}
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                child = self._start(theirs)
            reader, writer = await asyncio.open_unix_connection(sock=ours.dup(), limit=1 << 24)

            async def take(step: Step) -> Any:
                writer.write(f"{step}\n".encode())
                try:
                    async with asyncio.timeout(patience + EXITS_WITHIN):
                        line = await reader.readline()
                except OSError:
                    line = b""
                if not line.endswith(b"\n"):
                    child.kill()
                    raise ConflictError(f"the driver's {step} step hung, or its caller was killed")
                if "error" in (answer := json.loads(line)):
                    raise ConflictError(answer["error"])
                return answer["result"]

            try:
                writer.write(json.dumps(job).encode() + b"\n")
                yield take
            finally:
                writer.close()
                ours.shutdown(socket.SHUT_RDWR)
                _reap(child)

    def _start(self, line: socket.socket) -> subprocess.Popen[bytes]:
        """Not by the loop, which would kill it on closing."""
        inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        return subprocess.Popen(
            [sys.executable, "-I", "-m", __name__.rpartition(".")[0]],
            stdin=line.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=inherited | dict(self.simulation),
            start_new_session=True,
        )


def _reap(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        asyncio.get_running_loop().call_later(EXITS_WITHIN, _reap, child)
