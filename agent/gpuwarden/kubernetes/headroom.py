"""How much of each resource the scheduler is shown beyond what the node's pods request.

It compares totals and knows no cards. So once a pod has been refused, one total is held below
what that pod asks, and its replacements wait. And for a pod that may preempt, the totals are set
so that removing a victim is seen to make room.
"""

from collections.abc import Callable, Mapping, Sequence

from gpuwarden.kubernetes.pods import Pod
from gpuwarden.kubernetes.refusals import MOST_FAILURES, Refusals
from gpuwarden.kubernetes.resources import RESOURCES
from gpuwarden.kubernetes.trials import Trial
from gpuwarden.kubernetes.waiting import Waiting, asked, kind_of

MOST_COPIES = 8
# A pod that the scheduler has not nominated by then is kept off this node by something else.
PREEMPTION_PATIENCE = 15.0

Free = Mapping[str, Sequence[int]]
"""By resource, what each sound card has left."""


class Headroom:
    def __init__(
        self, node: str, refusals: Refusals, waiting: Waiting, tell: Callable[[Pod, str], None]
    ) -> None:
        self._node, self._refusals, self._waiting, self._tell = node, refusals, waiting, tell
        self._told: set[str] = set()
        self._invited_at: dict[str, float] = {}
        self.lifted: set[str] = set()  # the kinds whose hold has had to give way to another pod

    def of(self, free: Free, trial: Trial, running: Sequence[Pod], now: float) -> dict[str, int]:
        self._told &= self._waiting.nominated.keys()
        self.lifted &= self._refusals.kinds.keys()
        sums = {name: sum(amounts) for name, amounts in free.items()}
        room, samples = dict(sums), self._waiting.samples()
        if self._refusals.kinds:
            fitting = [pod for pod in samples if _within(pod, sums) and trial.fits(pod)]
            for kind in self._refusals.kinds:
                for name, most in self._hold(kind, free, trial, fitting, now).items():
                    room[name] = min(room[name], most)
        return room | self._invitation(samples, room, trial, running, now)

    def _hold(
        self, kind: str, free: Free, trial: Trial, fitting: Sequence[Pod], now: float
    ) -> dict[str, int]:
        """Lets in as many of that kind as fit, by the resource that hinders others least."""
        alike = list(self._waiting.kinds.get(kind, {}).values())
        pod = alike[0] if alike else self._refusals.kinds[kind].pod
        wants = {name: count for name, count in asked(pod).items() if name in free}
        copies = trial.copies(pod, MOST_COPIES)
        if not wants or copies == MOST_COPIES:
            return {}
        if not copies and (untold := [each for each in alike if each.uid not in self._told]):
            why = trial.refusal(pod) or ""
            for each in untold[:MOST_COPIES]:
                self._told.add(each.uid)
                self._tell(each, why)
        others = [asked(other) for other in fitting if kind_of(other) != kind]

        def highest(name: str) -> int:
            return (copies + 1) * wants[name] - 1

        def for_one_pod(name: str) -> int:
            is_count = RESOURCES[name].unit == "cards"
            return sum(map(bool, free[name])) if is_count else max(free[name], default=0)

        def hindrance(name: str) -> tuple[int, float]:
            kept_out = sum(other.get(name, 0) > highest(name) for other in others)
            return kept_out, -highest(name) / (for_one_pod(name) or 1)

        name = min(sorted(wants), key=hindrance)
        needed = max((other.get(name, 0) for other in others), default=0)
        # No total tells the two apart. To let the other in may cost a pod, so that is rationed.
        # It costs none of a kind that could never fit here, which is parked from then on.
        if needed > highest(name) and (
            self._refusals.failures(kind, now) < MOST_FAILURES or not trial.emptied().fits(pod)
        ):
            self.lifted.add(kind)
            return {name: needed}
        # No higher than is of use, or the end of any small pod would let it in.
        useful = max(copies * wants[name], for_one_pod(name), needed)
        return {name: min(useful, highest(name))}

    def _invitation(
        self,
        samples: Sequence[Pod],
        room: Mapping[str, int],
        trial: Trial,
        running: Sequence[Pod],
        now: float,
    ) -> dict[str, int]:
        """A victim frees only what it requests, so the pod must lack nothing but a device."""
        nominated = self._waiting.nominated
        self._invited_at = {uid: at for uid, at in self._invited_at.items() if uid in nominated}
        for pod in sorted(samples, key=lambda each: -each.priority):
            is_late = now - self._invited_at.get(pod.uid, now) > PREEMPTION_PATIENCE
            if is_late and nominated[pod.uid] != self._node:
                continue
            wants = {name: count for name, count in asked(pod).items() if name in room}
            count = next((name for name in wants if RESOURCES[name].unit == "cards"), "")
            lower = [each for each in running if each.priority < pod.priority]
            victims = [each for each in lower if count in asked(each)]
            if wants.get(count) != 1 or not victims or trial.fits(pod):
                continue
            # The scheduler takes one of the lowest priority, and none may be evicted in vain.
            lowest = min(each.priority for each in victims)
            if all(trial.without(each).fits(pod) for each in victims if each.priority == lowest):
                self._invited_at.setdefault(pod.uid, now)
                return {name: max(room[name], wants[name]) for name in wants} | {count: 0}
        return {}


def _within(pod: Pod, room: Mapping[str, int]) -> bool:
    return all(count <= room.get(name, 0) for name, count in asked(pod).items())
