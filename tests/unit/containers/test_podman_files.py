"""Reading a user's Podman database, which may be damaged or not what it seems."""

import asyncio
import json
import os
import random
import sqlite3
import struct
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from gpuwarden.discovery import runtimes
from gpuwarden.discovery.layouts import Place
from gpuwarden.discovery.podman_files import bolt, reader, sqlite
from gpuwarden.discovery.podman_files.untrusted import open_owned
from gpuwarden.discovery.runtimes import RuntimeSilentError, Spec

USER, ID = os.getuid(), os.urandom(32).hex()
PLACE = Place(f"/user.slice/libpod-{ID}.scope", ID, "podman", user=USER)
CONFIG = {
    "name": "web",
    "labels": {"a": "label"},
    "cdiDevices": ["nvidia.com/gpu=2", "other/kind=3"],
    "spec": {
        "process": {"env": ["K=v"]},
        "annotations": {"a": "annotation", "b": "annotation"},
        "mounts": [{"source": "/dev/nvidia1"}, {"source": "/data"}],
    },
}
REFUSALS = (ValueError, LookupError, struct.error)


def write_sqlite(path, configs: dict[str, str], page_size=4096):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"PRAGMA page_size={page_size}")
        database.execute("CREATE TABLE ContainerState(ID TEXT PRIMARY KEY, JSON TEXT)")
        database.execute(
            "CREATE TABLE ContainerConfig(ID TEXT PRIMARY KEY, Name, PodID, JSON TEXT)"
        )
        database.executemany(
            "INSERT INTO ContainerConfig VALUES (?, 'n', NULL, ?)", configs.items()
        )
    return path


def from_sqlite(path, key: str) -> str:
    with open_owned(path, USER) as file:
        return sqlite.look_up(file, b"ContainerConfig", key.encode())[3].decode()


@pytest.fixture
def monitor(tmp_path):
    """A process that looks as conmon does, for a storage in the temporary folder."""
    script = "open('/proc/self/comm', 'w').write('conmon'); print(flush=True); open(0).read()"
    clean_up = [
        word for each in ("podman", "--root", tmp_path) for word in ("--exit-command-arg", each)
    ]
    command = [sys.executable, "-Sc", script, "-c", ID, *clean_up]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


@pytest.mark.parametrize("page_size", [1024, 4096, 65536])
def test_every_row_is_found_whatever_its_size(tmp_path, page_size):
    rng = random.Random(page_size)
    sizes = [*range(page_size - 112, page_size - 102), *(rng.randrange(20_000) for _ in range(120))]
    configs = {rng.randbytes(32).hex(): rng.randbytes(size).hex()[:size] for size in sizes}
    path = write_sqlite(tmp_path / "db.sql", configs, page_size)
    assert {key: from_sqlite(path, key) for key in configs} == configs
    with pytest.raises(KeyError):
        from_sqlite(path, ID)


def test_a_damaged_database_is_only_ever_refused(tmp_path):
    rng, refused = random.Random(1), 0
    path = write_sqlite(tmp_path / "db.sql", {ID: "x" * 900, "a": "y" * 400, "b": "z" * 400}, 512)
    sound = path.read_bytes()
    for _ in range(300):
        damaged = bytearray(sound)
        for _ in range(40):
            damaged[rng.randrange(16, len(sound))] = rng.choice([0, 1, 2, 5, 13, 255])
        path.write_bytes(damaged)
        try:
            from_sqlite(path, ID)
        except REFUSALS:
            refused += 1
    assert refused > 100


def test_pages_that_lead_in_a_circle_are_given_up(tmp_path):
    path = write_sqlite(tmp_path / "db.sql", {})
    with path.open("r+b") as file:
        file.seek(sqlite.FILE_HEADER)
        file.write(struct.pack(">B2xH3xI", sqlite.INTERIOR, 0, 1))
    with pytest.raises(ValueError, match="too much reading"):
        from_sqlite(path, ID)

    meta = struct.pack("=16xI4xI4xQ24xQ", bolt.MAGIC, 512, 2, 1)
    branch = struct.pack("=8xHHIIIQ", bolt.BRANCH, 1, 0, 16, 1, 2) + b"a"
    path.write_bytes(b"".join(page.ljust(512, b"\0") for page in (meta, meta, branch)))
    with open_owned(path, USER) as file, pytest.raises(KeyError):
        bolt.look_up(file, b"ctr")


def test_only_a_plain_file_of_the_users_is_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(write_sqlite(tmp_path / "db.sql", {ID: "{}"}))
    assert from_sqlite(tmp_path / "link", ID) == "{}"
    for name, user in (("pipe", USER), (".", USER), ("link", USER + 1)):
        with pytest.raises(ValueError, match="not a plain file"), open_owned(tmp_path / name, user):
            pass


def test_a_container_is_described_from_the_storage_that_its_monitor_names(tmp_path, monitor):
    write_sqlite(tmp_path / "db.sql", {ID: json.dumps(CONFIG)})
    assert asyncio.run(runtimes.inspect(PLACE, tmp_path)) == Spec(
        "web", {"a": "label", "b": "annotation"}, {"K": "v"}, ("/dev/nvidia1", "2")
    )
    with open(f"/proc/{monitor.pid}/cgroup") as cgroups:  # noqa: PTH123
        its_cgroup = cgroups.readline().split(":", 2)[2].strip()
    for place in (replace(PLACE, cgroup=its_cgroup), replace(PLACE, id="0" * 64)):
        with pytest.raises(RuntimeSilentError, match="systemctl --user enable"):
            asyncio.run(runtimes.inspect(place, tmp_path))


@pytest.mark.parametrize(
    "config", ["hunter2", '["hunter2"]', '{"spec": "hunter2"}', "[" * 99_999], ids=len
)
def test_settings_that_cannot_be_read_are_not_quoted(tmp_path, monitor, config):
    write_sqlite(tmp_path / "db.sql", {ID: config})
    with pytest.raises(RuntimeSilentError, match="be read") as refusal:
        asyncio.run(runtimes.inspect(PLACE, tmp_path))
    assert "hunter2" not in str(refusal.value)


def test_a_home_that_hangs_holds_one_thread_and_no_other_user(monkeypatch):
    mended, asked = threading.Event(), []

    def config(_place, user):
        asked.append(user)
        return user == 2 or mended.wait(10)

    async def story():
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(reader.read_config(PLACE, 1), 0.01)
        assert await reader.read_config(PLACE, 2)
        assert sorted(asked) == [1, 2]
        mended.set()
        assert await reader.read_config(PLACE, 1)

    monkeypatch.setattr(reader, "_config", config)
    asyncio.run(story())
