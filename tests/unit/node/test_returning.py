"""Shims that an earlier agent answered are given a moment to call this one."""

import errno
from unittest.mock import Mock

from gpuwarden.enforce.shim_server import ShimServer
from gpuwarden.gpu.nvml import Reading
from gpuwarden.host.procfs import Process
from gpuwarden.model.sample import Window
from gpuwarden.node.holders import Holder
from gpuwarden.node.returning import CALLS_WITHIN, Returning


def test_with_no_descriptor_to_look_with_a_process_gets_that_moment_and_no_more(monkeypatch):
    monkeypatch.setattr(Process, "has_open", Mock(side_effect=OSError(errno.EMFILE, "none left")))
    process, returning = Process(1, 0), Returning(ShimServer(Mock()))

    def expected_at(now):
        reading = Reading(now, window=Window(0.2, {process.pid: 1.0}))
        return returning.expected({"a": [Holder(process, 0, False)]}, reading)

    assert (expected_at(0), expected_at(CALLS_WITHIN)) == ({process}, set())
