"""Whether an XID keeps a card from new pods, and until when."""

from collections.abc import Collection
from dataclasses import dataclass, field

from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.node.events import Events

# For these NVIDIA's catalog of XIDs asks only that the program be restarted, or nothing at all.
PASSING_XIDS = frozenset((63, 92, 93, 94))
QUIET_SECONDS = 300.0
CLEAR = "gpuwarden.io/clear-xids"


@dataclass
class _Fault:
    xids: set[int] = field(default_factory=set)
    quiet_since: float = 0.0


class CardHealth:
    """As in NVIDIA's plugin, every XID counts unless it is ignored."""

    def __init__(self, ignored: Collection[int], node_object: NodeObject, events: Events) -> None:
        self._ignored, self._node_object, self._events = frozenset(ignored), node_object, events
        self._faults: dict[str, _Fault] = {}
        self._annotation: str | None = None  # None until the node has been seen

    def fault(self, uuid: str, news: set[int], now: float, *, is_readable: bool) -> str | None:
        """Takes the XIDs out of `news`."""
        self._follow_operator()
        if counted := news - self._ignored:
            fault = self._faults.setdefault(uuid, _Fault())
            fault.xids |= counted
        news.clear()
        if uuid not in self._faults:
            return None
        fault = self._faults[uuid]
        if counted or not is_readable:
            fault.quiet_since = now
        lasting = fault.xids - PASSING_XIDS
        if not lasting and now - fault.quiet_since >= QUIET_SECONDS:
            self._clear(uuid, f"it has answered for {QUIET_SECONDS:g} s with no further XID")
            return None
        return f"it reported XID {min(lasting or fault.xids)}"

    def _follow_operator(self) -> None:
        if (document := self._node_object.document) is None:
            return
        was = self._annotation
        self._annotation = (document["metadata"].get("annotations") or {}).get(CLEAR, "")
        if was is not None and self._annotation not in ("", was):
            for uuid in list(self._faults):
                self._clear(uuid, f"the node's annotation {CLEAR} has changed")

    def _clear(self, uuid: str, why: str) -> None:
        del self._faults[uuid]
        self._events.record("gpu_recovered", f"{uuid} is offered again: {why}", gpu=uuid)
