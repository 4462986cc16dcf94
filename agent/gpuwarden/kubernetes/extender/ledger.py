"""Each node's room as its agent reported it, less the pods that are on their way there."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import permutations

from gpuwarden.kubernetes.extender.report import Report, mark
from gpuwarden.kubernetes.pods import Pod
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.kubernetes.trials import Trial

# A binding that was allowed, and has not been seen by then, has failed.
PROMISE_SECONDS = 30.0
# Every order of them is tried, since the kubelet chooses its own.
MOST_ARRIVING = 4
MOST_VERDICTS = 256
BUSY = "other pods are starting on the node; this one is tried again in a moment"


def _shape(pod: Pod) -> str:
    """The same for the replicas of one template."""
    return pod.model_dump_json(exclude={"uid", "name", "labels"})


class _Node:
    def __init__(self) -> None:
        self.report: Report | None = None
        self.pods: dict[str, Pod] = {}  # bound or promised, by UID
        self.verdicts: dict[str, str | None] = {}  # by shape
        self.left: Trial | None = None

    def changed(self) -> None:
        self.verdicts, self.left = {}, None

    def arriving(self, report: Report) -> list[Pod]:
        counted = set(report.pods)
        return [pod for uid, pod in self.pods.items() if mark(uid) not in counted]


class Ledger:
    """A node with no report is not ours to judge, and takes any pod."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._nodes: dict[str, _Node] = defaultdict(_Node)
        self._where: dict[str, str] = {}
        self._promised_until: dict[str, float] = {}

    def reported(self, name: str, report: Report | None) -> None:
        node = self._nodes[name]
        node.report = report
        node.changed()
        self._prune(name)

    def bound(self, pod: Pod, name: str) -> None:
        if self._where.get(pod.uid) != name:
            self.forget(pod.uid)
            self._where[pod.uid], self._nodes[name].pods[pod.uid] = name, pod
            self._nodes[name].changed()
        self._promised_until.pop(pod.uid, None)

    def forget(self, uid: str) -> None:
        self._promised_until.pop(uid, None)
        if name := self._where.pop(uid, None):
            del self._nodes[name].pods[uid]
            self._nodes[name].changed()
            self._prune(name)

    def lacks(self, pod: Pod, names: Sequence[str]) -> dict[str, str]:
        """Why not, for each of those nodes where it does not fit."""
        self._withdraw(pod.uid)
        shape, known = _shape(pod), (name for name in names if name in self._nodes)
        return {n: why for n in known if (why := self._verdict(self._nodes[n], pod, shape))}

    def promise(self, pod: Pod, name: str) -> str | None:
        """Keeps room for the pod, or says why not."""
        self._withdraw(pod.uid)
        node = self._nodes.get(name)
        if node is None or node.report is None or pod.uid in self._where:
            return None
        if why := self._verdict(node, pod, _shape(pod)):
            return why
        together = [*node.arriving(node.report), pod]
        if len(together) > MOST_ARRIVING or not _fit_in_any_order(node.report, together):
            return BUSY
        self.bound(pod, name)
        self._promised_until[pod.uid] = self._clock() + PROMISE_SECONDS
        return None

    def _withdraw(self, asking: str) -> None:
        """A pod that is asked about again was not bound after all."""
        now = self._clock()
        for uid, until in list(self._promised_until.items()):
            if uid == asking or until < now:
                self.forget(uid)

    def _prune(self, name: str) -> None:
        if not (self._nodes[name].report or self._nodes[name].pods):
            del self._nodes[name]

    def _verdict(self, node: _Node, pod: Pod, shape: str) -> str | None:
        if (report := node.report) is None:
            return None
        if node.left is None:
            node.left = report.trial()
            for other in node.arriving(report):
                with suppress(RefusalError):  # The agent will refuse it, so it takes nothing.
                    node.left = node.left.beside(other)
        if shape not in node.verdicts:
            if len(node.verdicts) >= MOST_VERDICTS:
                node.verdicts.clear()
            node.verdicts[shape] = node.left.refusal(pod)
        return node.verdicts[shape]


def _fit_in_any_order(report: Report, pods: Sequence[Pod]) -> bool:
    by_shape = {_shape(pod): pod for pod in pods}
    try:
        for order in set(permutations(map(_shape, pods))):
            trial = report.trial()
            for shape in order:
                trial = trial.beside(by_shape[shape])
    except RefusalError:
        return False
    return True
