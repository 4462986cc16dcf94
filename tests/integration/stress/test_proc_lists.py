"""The harness's readers of /proc, against entries that go between the listing and the reading."""

import os
import subprocess
import threading
from pathlib import Path

import pytest

from proc_lists import children_of, open_files
from stress.footprint import footprint
from waiting import eventually


def after_the_listing(monkeypatch, act) -> None:
    iterdir = Path.iterdir

    def listing(folder: Path):
        entries = list(iterdir(folder))
        act()
        return iter(entries)

    monkeypatch.setattr(Path, "iterdir", listing)


def test_the_child_of_a_thread_that_ends_is_found(monkeypatch):
    started, may_end = [], threading.Event()

    def start() -> None:
        started.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        may_end.wait()

    def end() -> None:
        may_end.set()
        eventually(lambda: not Path(f"/proc/self/task/{thread.native_id}").exists())

    (thread := threading.Thread(target=start, daemon=True)).start()
    with eventually(lambda: started)[0] as child:
        after_the_listing(monkeypatch, end)
        assert child.pid in [each.pid for each in children_of(os.getpid())]


def test_a_file_that_is_closed_is_left_out(monkeypatch, tmp_path):
    with (tmp_path / "kept").open("w") as kept, (tmp_path / "closed").open("w") as closed:
        after_the_listing(monkeypatch, closed.close)
        assert {kept.name, closed.name} & dict(open_files(os.getpid())).keys() == {kept.name}


def test_a_process_that_has_ended_has_nothing():
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        with pytest.raises(ProcessLookupError):
            footprint(child.pid)
    assert children_of(child.pid) == open_files(child.pid) == []
