"""Finds the database by the container's monitor, and reads it off the loop."""

import asyncio
import itertools
import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwarden.discovery.layouts import Place
from gpuwarden.discovery.podman_files import bolt, sqlite
from gpuwarden.discovery.podman_files.untrusted import UntrustedFile, open_owned
from gpuwarden.host.procfs import read_proc_bytes, read_proc_file
from gpuwarden.host.worker import Worker

LARGEST_CONFIG = 4 << 20
# Each by the flag of Podman's that names its folder. The last two are those of a transient store.
DATABASES = (
    (b"--root", "db.sql"),
    (b"--root", "libpod/bolt_state.db"),
    (b"--runroot", "db.sql"),
    (b"--tmpdir", "bolt_state.db"),
)

_under_way: dict[int, asyncio.Future[Any]] = {}  # by user


async def read_config(place: Place, user: int) -> Any:
    """None if it cannot be read. A home that hangs holds one thread, and only its own user up."""
    while earlier := _under_way.get(user):
        await asyncio.wait([earlier])
    try:
        worker = Worker("podman-files")
    except RuntimeError:  # There is no thread to be had.
        return None
    answer = _under_way[user] = worker.submit(lambda: _config(place, user))
    worker.stop()
    answer.add_done_callback(lambda _: _under_way.pop(user))
    return await asyncio.shield(answer)


def _config(place: Place, user: int) -> Any:
    flags = next(_flags_of_monitors(place, user), {})
    for flag, name in DATABASES:
        with (
            suppress(OSError, ValueError, LookupError, struct.error, RecursionError),
            open_owned(Path(os.fsdecode(flags[flag]), name), user) as file,
        ):
            text = _look_up(file, name, place.id.encode())
            if len(text) <= LARGEST_CONFIG:
                return json.loads(text)
    return None


def _look_up(file: UntrustedFile, name: str, container: bytes) -> bytes:
    if name.endswith(".sql"):
        _id, _name, _pod, config = sqlite.look_up(file, b"ContainerConfig", container)[:4]
        return config
    return bolt.look_up(file, b"ctr", container, b"config")


def _flags_of_monitors(place: Place, user: int) -> Iterator[dict[bytes, bytes]]:
    """Podman tells conmon where its storage is, for the clean-up after the container."""
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
        if read_proc_bytes(pid, "comm") != b"conmon\n" or not _may_be_monitor(pid, place, user):
            continue
        words = (read_proc_bytes(pid, "cmdline") or b"").split(b"\0")
        pairs = list(itertools.pairwise(words))
        if (b"-c", place.id.encode()) in pairs:
            clean_up = [word for flag, word in pairs if flag == b"--exit-command-arg"]
            if clean_up:
                yield dict(itertools.pairwise(clean_up))


def _may_be_monitor(pid: int, place: Place, user: int) -> bool:
    """Not a process of the container's own, which could then choose its labels."""
    cgroups = read_proc_file(pid, "cgroup") or ""
    is_inside = re.search(rf":{re.escape(place.cgroup)}(/|$)", cgroups, re.MULTILINE)
    return not is_inside and f"\nUid:\t{user}\t" in (read_proc_file(pid, "status") or "")
