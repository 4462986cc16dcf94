"""What is remembered of a process in order to know its owner."""

import gc

from gpuwarden.discovery import owners
from gpuwarden.host import users
from gpuwarden.host.procfs import Process

NEVER_A_PID = 1 << 23


def test_a_process_with_no_login_is_not_kept(monkeypatch):
    monkeypatch.setattr(owners, "namespace_maker", lambda _: None)
    monkeypatch.setattr(owners, "_real_uid", lambda _: 0)
    monkeypatch.setattr(owners, "read_proc_file", lambda *_: str(users.NO_UID))
    monkeypatch.setattr(owners.cgroupfs, "membership", lambda _: {})
    assert owners.owner_of(Process(NEVER_A_PID, 1)).uid == 0
    assert not [p for p in gc.get_objects() if type(p) is Process and p.pid == NEVER_A_PID]
