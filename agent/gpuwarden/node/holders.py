"""The processes that hold a GPU."""

from gpuwarden.host.procfs import Process
from gpuwarden.model.gpu import Instance
from gpuwarden.model.record import record
from gpuwarden.node.other_shims import OtherShim


@record
class Holder:
    """A checked process on one GPU."""

    process: Process
    memory: int | None
    untouchable: bool
    under_mps: bool = False  # a client, whose work NVML credits to the server
    is_mps_server: bool = False
    instances: tuple[Instance, ...] = ()  # under MIG
    other_shim: OtherShim | None = None
    why_no_shim: str | None = None
    swapped: int = 0

    @property
    def charged(self) -> int | None:
        """What is on the host counts against the cap too."""
        return None if self.memory is None else self.memory + self.swapped


Holders = dict[str, list[Holder]]
"""The processes on one GPU, by tenant id."""


def sizes_of(held: list[Holder]) -> dict[int, int] | None:
    """Unknown if any is. An MPS server's memory serves its clients, and counts against nobody."""
    counted = [holder for holder in held if not holder.untouchable]
    sizes = {h.process.pid: size for h in counted if (size := h.charged) is not None}
    return sizes if len(sizes) == len(counted) else None
