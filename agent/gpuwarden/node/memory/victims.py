"""Whose a process is, and the terminals on which to tell them what befalls it."""

import asyncio
import os
import re
import signal
import stat
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from gpuwarden.host.procfs import read_proc_file
from gpuwarden.host.users import user_name
from gpuwarden.text import printable

PATIENCE = 0.1
MOST_TERMINALS = 32
# From the kernel's list of devices. Consoles are the first 64 of theirs; the rest are serial ports.
PSEUDO_TERMINAL_MAJOR, CONSOLE_MAJOR, CONSOLES = 136, 4, 64


@dataclass(frozen=True)
class Victim:
    user: str
    terminal: FileIO | None = None

    def tell(self, text: str) -> bool:
        """A terminal that is full or stopped gets nothing."""
        if self.terminal is None:
            return False
        # Or `stty tostop` would stop an agent that runs in the background of the same terminal.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
        try:
            return bool(self.terminal.write(f"\r\ngpuwarden: {printable(text)}\r\n".encode()))
        except OSError:
            return False
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        if self.terminal:
            self.terminal.close()


async def look_up(pid: int) -> Victim:
    """Never fails or waits long, since the kill must not depend on it."""
    user, terminal = "an unknown user", None
    with suppress(OSError):
        if found := re.search(r"^Uid:\t(\d+)", read_proc_file(pid, "status") or "", re.MULTILINE):
            user = await user_name(uid := int(found[1]))
            # In a thread, since the process's files may be on a server that hangs.
            async with asyncio.timeout(PATIENCE):
                terminal = await asyncio.to_thread(_terminal_of, pid, uid)
    return Victim(user, terminal)


async def tell_owner(uid: int | None, pids: Sequence[int], text: str) -> bool:
    """Once on each terminal of those processes, and of that account, since a notebook has none.

    Root owns what is nobody's, so its other terminals are left alone.
    """
    told, seen = False, set()

    def tell(victim: Victim) -> None:
        nonlocal told
        with closing(victim):
            info = os.fstat(victim.terminal.fileno()) if victim.terminal else None
            if info and (place := (info.st_dev, info.st_rdev)) not in seen:
                seen.add(place)
                told |= victim.tell(text)

    def tell_account(uid: int) -> None:
        for path in (*Path("/dev/pts").glob("[0-9]*"), *Path("/dev").glob("tty[0-9]*")):
            with suppress(OSError):
                if len(seen) < 2 * MOST_TERMINALS:
                    tell(Victim("", _open_if_terminal_of(uid, str(path))))

    for pid in pids[:MOST_TERMINALS]:
        tell(await look_up(pid))
    if uid:
        await asyncio.to_thread(tell_account, uid)
    return told


def _terminal_of(pid: int, uid: int) -> FileIO | None:
    """By its own files and root, because a container's terminals have the host's numbers."""
    paths = [f"/proc/{pid}/fd/{number}" for number in (2, 1, 0)]
    controlling = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[4])
    if os.major(controlling) == PSEUDO_TERMINAL_MAJOR:
        paths.append(f"/proc/{pid}/root/dev/pts/{os.minor(controlling)}")
    for path in paths:
        with suppress(OSError):
            if terminal := _open_if_terminal_of(uid, path):
                return terminal
    return None


def _open_if_terminal_of(uid: int, path: str) -> FileIO | None:
    # O_PATH opens no device, and pins the file so that it cannot be swapped after the check.
    pinned = os.open(path, os.O_PATH)
    try:
        info = os.fstat(pinned)
        major, minor = os.major(info.st_rdev), os.minor(info.st_rdev)
        is_terminal = major == PSEUDO_TERMINAL_MAJOR or (
            major == CONSOLE_MAJOR and 0 < minor < CONSOLES
        )
        if not (stat.S_ISCHR(info.st_mode) and is_terminal and info.st_uid == uid):
            return None
        flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
        return FileIO(os.open(f"/proc/self/fd/{pinned}", flags), "w")
    finally:
        os.close(pinned)
