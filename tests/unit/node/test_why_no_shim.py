"""Which cause is named when several hold, and when it is looked for and reported."""

import asyncio
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuwarden.enforce.contract import CONTRACT_VERSION
from gpuwarden.host.paths import Paths
from gpuwarden.host.procfs import Process
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Container, PodRef, Run, Tenant
from gpuwarden.node import looks
from gpuwarden.node.events import Events
from gpuwarden.node.missing_shim import inquiries
from gpuwarden.node.missing_shim.causes import UNREADABLE, explain
from gpuwarden.node.missing_shim.evidence import Evidence
from gpuwarden.node.stored.event_file import StoredEvents

OURS = frozenset({CONTRACT_VERSION})
SERVICE = Tenant(id="t", name="t", cgroup="/t")
RUN = SERVICE.model_copy(update={"run": Run(boot_id="", pid=1, start_ticks=0, limits=Limits())})


def container(runtime="docker", pod=None) -> Tenant:
    return Tenant(
        id="c", name="c", cgroup="/c", container=Container(runtime=runtime, id="c", pod=pod)
    )


POD = container("containerd", pod=PodRef(uid="u", namespace="n", name="p"))


@pytest.mark.parametrize(
    ("tenant", "evidence", "words"),
    [
        (POD, Evidence(frozenset({CONTRACT_VERSION - 1})), "restart the pod by replacing it"),
        (RUN, Evidence(frozenset({CONTRACT_VERSION + 1})), "upgrade and restart the agent"),
        (RUN, Evidence(OURS, has_cuda=False), "without CUDA"),
        (RUN, Evidence(driver=470, run_declined=True), "470, is too old"),
        (RUN, Evidence(driver=525, run_declined=True), "with --no-shim: "),
        (RUN, Evidence(is_offered=True, is_privileged=True), "set-uid"),
        (RUN, Evidence(), "with --no-shim, or a program"),
        (RUN, Evidence(is_offered=True, run_declined=False), "did not load it"),
        (RUN, Evidence(OURS, sees_socket=True), "has not got through"),
        (RUN, Evidence(OURS, sees_socket=True, was_answered=True), "if it is suspended"),
        (RUN, Evidence(OURS), "let it see /run/gw"),
        (SERVICE, Evidence(), "run `sudo gpuwarden install --host` and restart it"),
        (SERVICE, Evidence(host_is_set_up=True), "a path of its own"),
        (SERVICE, Evidence(OURS, host_is_set_up=True), "a path of its own"),
        (SERVICE, Evidence(OURS, host_is_set_up=True, has_front=True), "cannot see"),
        (RUN, Evidence(host_is_set_up=True, run_declined=False), "a path of its own"),
        (SERVICE, Evidence(host_is_set_up=True, has_front=True), "leaves it alone"),
        (SERVICE, Evidence(host_is_set_up=True, has_front=True, opts_out=True), "is off"),
        (SERVICE, Evidence(host_is_set_up=True, has_front=True, is_privileged=True), "set-uid"),
        (container(), Evidence(OURS, is_hooked=True), "mounted: restart the container"),
        (container(), Evidence(OURS, is_hooked=True, names_folder=True), "unset that"),
        (container(), Evidence(is_static=True, opts_out=True), "statically"),
        (container(), Evidence(is_privileged=True), "no hook"),
        (container(), Evidence(is_hooked=True, opts_out=True), "keep it listed"),
        (container("containerd"), Evidence(), "gpuwarden's `runc`"),
        (container("podman"), Evidence(), "install` and restart it"),
        (POD, Evidence(), "asks for a GPU resource"),
    ],
)
def test_the_cause_that_stands_in_the_way_is_named(tenant, evidence, words):
    assert words in explain(evidence, tenant, Path("/run/gw"))


class Office:
    """Inquiries on a clock of the test's, about processes whose evidence the test gives."""

    def __init__(self, monkeypatch, gather) -> None:
        self.now, self.looked, self._events = 0.0, [], Events(StoredEvents())
        self.inquiries = inquiries.Inquiries(self._events, Paths())

        def noting(process, *_):
            self.looked.append(process.pid)
            return gather(process.pid)

        monkeypatch.setattr(inquiries, "gather", noting)
        monkeypatch.setattr(inquiries, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(Process, "is_alive", lambda _: True)

    async def why(self, pid: int, after: float = 0) -> str | None:
        self.now += after
        self.inquiries.why(Process(pid, 0), SERVICE)
        await asyncio.gather(*self.inquiries._tasks)
        return self.inquiries.why(Process(pid, 0), SERVICE)

    def reported(self) -> list[int]:
        return [event.pid for event in self._events.after(0)]


def test_a_cause_is_looked_for_once_and_seldom_reported_again(monkeypatch):
    office = Office(monkeypatch, lambda pid: Evidence(is_musl=pid == 3))

    async def story():
        for pid in (1, 2, 3, 1):
            assert await office.why(pid, after=60)
        await office.why(4, after=inquiries.REPORT_AGAIN_AFTER)

    asyncio.run(story())
    assert (office.looked, office.reported()) == ([1, 2, 3, 4], [1, 3, 4])


def test_a_shim_is_given_time_to_call(monkeypatch):
    office = Office(monkeypatch, lambda _: Evidence(OURS, was_answered=True, sees_socket=True))

    async def story():
        assert [await office.why(pid, after=1) for pid in (1, 2, 1)] == [None] * 3
        office.inquiries.forget(Process(2, 0))  # It called, and has since been cut off again.
        assert "has not called" in await office.why(1, after=inquiries.SECOND_LOOK_AFTER)
        assert await office.why(2) is None

    asyncio.run(story())
    assert office.reported() == [1]


def test_a_failed_look_is_owned_to_and_tried_again_but_an_exit_is_no_news(monkeypatch):
    living, gone, faults = os.getpid(), 1 << 30, [PermissionError()]

    def gather(_pid):
        if faults:
            raise faults[0]
        return Evidence()

    office = Office(monkeypatch, gather)

    async def story():
        assert [await office.why(pid) for pid in (living, gone)] == [None, None]
        later = inquiries.SECOND_LOOK_AFTER
        assert [await office.why(pid, later) for pid in (living, gone)] == [UNREADABLE, None]
        faults.clear()
        assert "not started through" in await office.why(living, inquiries.RETRY_AFTER)

    asyncio.run(story())
    assert office.reported() == [living, living]


def test_looks_that_hang_hold_few_threads(monkeypatch):
    monkeypatch.setattr(looks, "PATIENCE", 0.01)
    mended = threading.Event()

    async def story():
        few, late = looks.Looks("test", most_stuck=2), asyncio.Semaphore(0)
        hung = [asyncio.create_task(few.take(lambda: mended.wait(10), late.release)) for _ in "ab"]
        for _ in hung:
            await late.acquire()
        with pytest.raises(RuntimeError):
            await few.take(int, late.release)
        mended.set()
        assert await asyncio.gather(*hung) == [True, True]
        assert await few.take(int, late.release) == 0

    asyncio.run(story())
