"""What the agent makes of /proc/PID/cgroup."""

import pytest

from gpuwarden.host import cgroupfs

CASES = {
    "best first": (
        b"9:name=systemd:/s\n8:pids:/p\n3:cpu,memory:/c\n0::/u\n",
        [("", "/u"), ("name=systemd", "/s"), ("pids", "/p")],
    ),
    "paused": (b"0::/job/gpuwarden-pause-7/gpuwarden-pause-8\n", [("", "/job")]),
    "paused at the root": (b"0::/gpuwarden-pause-7\n", [("", "/")]),
    "outside the namespace": (b"4:memory:/m\n0::/../other\n", [("memory", "/m")]),
    "a name like a line": (b"4:memory:/a\r0::/b\x0b0::/c\n", [("memory", "/a\r0::/b\x0b0::/c")]),
    "not UTF-8": (b"0::/a\xff\n", [("", "/a\ufffdff")]),
    "gone": (None, []),
}


@pytest.mark.parametrize("name", CASES)
def test_a_processs_cgroups_are_read(monkeypatch, name):
    raw, expected = CASES[name]
    monkeypatch.setattr(cgroupfs, "read_proc_bytes", lambda *_: raw)
    assert list(cgroupfs.membership(1).items()) == expected
