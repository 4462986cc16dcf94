"""What one card's readings have shown of each tenant's work, gathered between two looks."""

import math
from collections.abc import Collection

from gpuwarden.gpu.nvml import Reading
from gpuwarden.node.holders import Holders

# NVML gives a window at least this often, even on an idle card with the slowest sampler.
SAMPLED_WITHIN = 3.5
READ_WITHIN = 1.5
# In percent. Samples that name nobody on so busy a card may be missing anybody's long kernel.
SOMEBODY_WORKS = 50


class Activity:
    def __init__(self) -> None:
        self.idle_seconds: dict[str, float] = {}  # as of the last look, where it is known
        self.worked: set[str] = set()
        self.was_busy = False
        self._pids: Collection[int] = ()
        self._read_at = self._sampled_at = -math.inf

    def note(self, reading: Reading, holders: Holders | None, moving: Collection[str]) -> None:
        """At each tick. A process that comes counts as work, since it may be gone by the look."""
        if holders is None or reading.processes is None:
            self._read_at = -math.inf
            return
        self._read_at, busy = reading.taken_at, set()
        if reading.window:
            busy = {pid for pid, part in reading.window.busy.items() if part}
            if busy or (reading.utilization or 0) < SOMEBODY_WORKS:
                self._sampled_at = reading.taken_at
        elif reading.problems or reading.instances is not None:
            self._sampled_at = -math.inf
        self.was_busy |= bool(busy or reading.utilization)
        busy |= reading.video_pids  # No launch shows that work, nor any use of the cores.
        new, self._pids = reading.processes.keys() - self._pids, reading.processes.keys()
        for name, held in holders.items() if busy or new else ():
            for holder in held:
                # NVML shows a swap's copies as work.
                is_moved = holder.swapped or name in moving
                if holder.process.pid in new or (holder.process.pid in busy and not is_moved):
                    self.worked.add(name)

    def is_read(self, now: float) -> bool:
        return now - self._read_at < READ_WITHIN

    def is_sampled(self, now: float) -> bool:
        return now - self._sampled_at < SAMPLED_WITHIN

    def start_afresh(self) -> None:
        self.worked, self.was_busy = set(), False
