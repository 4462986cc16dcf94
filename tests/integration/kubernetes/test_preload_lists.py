"""A pod's list of preloads, with real leases, and a reader that stands for its loader."""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwarden.discovery.layouts import CONTAINERD_TASKS
from gpuwarden.inject.hook import PRELOADS
from gpuwarden.kubernetes.preload_lists import PreloadLists
from waiting import eventually

CRI_O = "containers/storage/overlay-containers/one/userdata"
THEIRS = b"/lib/own.so"
BOTH = THEIRS + b"\n" + PRELOADS


class Node:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "lists/uid_main"
        self.pod = SimpleNamespace(uid="uid", grants={"main": None}, ids={})
        self.store = SimpleNamespace(pods={"uid": self.pod})

    @asynccontextmanager
    async def agent(self):
        lists = PreloadLists(self.path.parent, self.store, self.folder / "run", self.folder)
        job = asyncio.create_task(lists.run())
        await asyncio.sleep(0)
        yield lists
        assert not job.done()
        job.cancel()

    def create(self, entries=THEIRS, bundle=f"{CONTAINERD_TASKS}/k8s.io/one", root="rootfs"):
        """As a runtime does. Returns the image's list."""
        bundle = self.folder / "run" / bundle
        etc = (self.folder / root[1:] if root.startswith("/") else bundle / root) / "etc"
        for folder in (bundle, etc):
            folder.mkdir(parents=True)
        (etc / "ld.so.preload").write_bytes(entries)
        spec = {"root": {"path": root}, "mounts": [{"source": str(self.path)}]}
        (bundle / "config.json").write_text(json.dumps(spec))
        return etc / "ld.so.preload"

    async def loaded(self) -> bytes:
        return await asyncio.wait_for(asyncio.to_thread(self.path.read_bytes), 20)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("runtime", [{}, {"bundle": CRI_O, "root": "/merged"}], ids=["ctr", "crio"])
def test_the_first_reader_has_the_images_entries(node, runtime):
    async def scenario():
        async with node.agent() as lists:
            await lists.make("uid", "main")
            node.create(**runtime)
            assert await node.loaded() == BOTH

    asyncio.run(scenario())


@pytest.mark.parametrize("fault", ["link", "fifo", "huge", "no bundle"])
def test_a_list_that_cannot_be_read_holds_nobody_up(node, fault, caplog):
    async def scenario():
        async with node.agent() as lists:
            await lists.make("uid", "main")
            if fault != "no bundle":
                theirs = node.create(THEIRS * 10_000)
            if fault == "link":
                (node.folder / "elsewhere").write_bytes(THEIRS)
                theirs.unlink()
                theirs.symlink_to(node.folder / "elsewhere")
            if fault == "fifo":
                theirs.unlink()
                os.mkfifo(theirs)
            assert await node.loaded() == PRELOADS

    asyncio.run(scenario())
    assert "cannot add the image's own preloads" in caplog.text


def test_a_dead_agent_holds_nobody_up_and_the_next_takes_over(node):
    dies = f"""if True:
        import asyncio, os, pathlib, types
        from gpuwarden.kubernetes.preload_lists import PreloadLists
        folder = pathlib.Path({str(node.path.parent)!r})
        lists = PreloadLists(folder, types.SimpleNamespace(pods={{}}), folder, folder)
        asyncio.run(lists.make("uid", "main"))
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", dies], check=True)
    node.create()

    async def scenario():
        assert await node.loaded() == PRELOADS
        async with node.agent():
            assert await node.loaded() == BOTH

    asyncio.run(scenario())


def test_a_list_follows_a_new_image_and_goes_after_its_pod(node):
    async def scenario():
        async with node.agent() as lists:
            await lists.make("uid", "main")
            first = node.create()
            assert await node.loaded() == BOTH
            os.utime(first.parents[2] / "config.json", (0, 0))
            node.create(b"", f"{CONTAINERD_TASKS}/k8s.io/two")
            node.pod.ids["main"] = "two"
            await asyncio.to_thread(eventually, lambda: node.path.read_bytes() == b"\n" + PRELOADS)
            await lists.make("uid", "side")
            assert node.path.exists()
            node.store.pods.clear()
            made = await lists.make("other", "main")
            assert list(node.path.parent.iterdir()) == [made]

    asyncio.run(scenario())


@pytest.mark.parametrize("ids", [{}, {"main": "one"}], ids=["waiting", "started"])
def test_a_containers_own_lease_on_its_list_does_not_hold_up_the_agent(node, caplog, ids):
    node.path.parent.mkdir()
    node.path.write_bytes(PRELOADS)
    node.create()
    node.pod.ids = ids

    async def scenario():
        async with node.agent():
            node.pod.ids = {"main": "one"}
            await asyncio.to_thread(eventually, lambda: "BlockingIOError" in caplog.text)

    with node.path.open() as theirs:
        fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(theirs, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        asyncio.run(scenario())
