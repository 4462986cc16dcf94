"""What a process has swapped, in a form that can be added to NVML's figure for it.

The two are read at different moments, so during a move their sum means nothing. The process then
counts as it did before. It never counts as less than NVML shows, so a feigned move hides nothing.
"""

from collections.abc import Collection

from gpuwarden.host.procfs import Process
from gpuwarden.model.record import record


@record
class _Seen:
    swapped: int
    total: int  # when it was last still


class Charges:
    def __init__(self) -> None:
        self._seen: dict[Process, _Seen] = {}

    def swapped(self, process: Process, shown: int, posted: tuple[int, bool] | None) -> int:
        """`posted` is its slot's figure and whether it moves, or None while it has no slot."""
        seen = self._seen.get(process)
        if seen is None:
            if posted is None:  # It may have swapped under an earlier agent.
                return 0
            self._seen[process] = _Seen(posted[0], shown + posted[0])
            return posted[0]
        swapped, is_moving = posted or (seen.swapped, True)
        if not is_moving and swapped == seen.swapped:
            if swapped or shown != seen.total:
                self._seen[process] = _Seen(swapped, shown + swapped)
            return swapped
        self._seen[process] = _Seen(swapped, seen.total)
        # It may have grown just before it left. NVML and the earlier figure together are sure.
        least, most = min(swapped, seen.swapped) * (not is_moving), max(swapped, seen.swapped)
        return min(max(seen.total - shown, least), most)

    def keep_only(self, processes: Collection[int]) -> None:
        if any(process.pid not in processes for process in self._seen):
            self._seen = {p: seen for p, seen in self._seen.items() if p.pid in processes}
