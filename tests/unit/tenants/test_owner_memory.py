import os

from gpuwarden.discovery import owners
from gpuwarden.host.procfs import Process, find_process


def test_whom_a_process_ran_below_is_kept_for_as_long_as_it_lives_and_no_longer(monkeypatch):
    me, uid = find_process(os.getpid()), os.getuid()
    monkeypatch.setattr(owners, "_found_below", {})
    assert owners._runs_below(me, uid)
    monkeypatch.setattr(owners, "ancestry", lambda _: [])  # They have logged out.
    for later in range(1, 100):
        assert not owners._runs_below(Process(me.pid, me.start_ticks + later), uid)
    assert owners._runs_below(me, uid) and len(owners._found_below) < 5
