"""Shims that an earlier agent answered, and that have yet to call this one.

Each still holds its process to its last share, so pausing it meanwhile would only disturb it.
"""

import math

from gpuwarden.enforce.shim_server import ShimServer
from gpuwarden.gpu.nvml import Reading
from gpuwarden.host.procfs import Process
from gpuwarden.node.holders import Holders

# Counted from when its process is seen to work, since a suspended one cannot call.
CALLS_WITHIN = 2.0


class Returning:
    def __init__(self, shim_server: ShimServer) -> None:
        self._shim_server = shim_server
        self._due: dict[Process, float] = {}

    def expected(self, holders: Holders, reading: Reading) -> set[Process]:
        now, busy = reading.taken_at, reading.window.busy if reading.window else {}
        due = {}
        for name, held in holders.items():
            for holder in held:
                process = holder.process
                if self._shim_server.is_gated(process, name):
                    continue
                if (at := self._due.get(process)) is None:
                    at = math.inf if self._shim_server.may_have_shim(process, name) else -math.inf
                never_sampled = holder.under_mps or holder.instances
                working = busy.get(process.pid) or never_sampled
                due[process] = min(at, now + CALLS_WITHIN) if working else at
        self._due = due
        return {process for process, at in due.items() if now < at}
