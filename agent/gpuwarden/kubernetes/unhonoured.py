"""Finds what a pod asks of HAMi, Volcano or KAI that nothing here gives it."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from gpuwarden.discovery.dialects import LABELS, MOST_SPELT, label_meant_by
from gpuwarden.kubernetes import kai, wishes
from gpuwarden.kubernetes.assignments import HAMI, VOLCANO
from gpuwarden.kubernetes.pods import Document, Pod, asked_by, misspelt_resources
from gpuwarden.kubernetes.resources import RESOURCES, XGPU_CARDS

NODE_POLICY = "hami.io/node-scheduler-policy"
MODES = ("nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode")
WISHES = (*wishes.LISTS, wishes.NUMA_BIND, wishes.POLICY)
# The profiles in kubernetes/scheduler.yaml.
NODE_POLICIES = {"gpu-binpack": "binpack", "hami-scheduler": "binpack", "gpu-spread": "spread"}
_LIMITS = {key for key, *_ in LABELS}
# What HAMi's and Volcano's schedulers act on, as they assign cards.
_ASSIGNING = (
    *(*WISHES, *MODES, NODE_POLICY),
    *("hami.io/device-scoring-weights", "volcano.sh/vgpu-podgroup-policy"),
)
# Much else of NVIDIA's shares nvidia.com, such as its network cards and its operators.
_THEIRS = re.compile(
    r"([a-z0-9.-]+\.)?(hami\.io|volcano\.sh|kai\.scheduler|run\.ai|runai)/"
    r"|nvidia\.com/(?!gpu-driver-upgrade|gpu\.deploy)(container\.|mig-|.*(gpu|numa))"
    r"|gpu-fraction"
)
# Written by their controllers, or only to keep those away.
_RECORDS = re.compile(
    r"(hami\.io|volcano\.sh)/(.*-allocated|.*-to-allocate|.*-allocations|bind-(phase|time)"
    r"|predicate-time|vgpu-(node|time|ids-new)|gpu-index|webhook|scheduler-role)"
    r"|run\.ai/reserve_for_gpu_index|runai/shared-gpu-configmap"
    r"|nvidia\.com/container\..*\.gpus\.devices"
)
# A pod that bears the mark has been through that project, which sees to its queues and gangs.
_MARKS = {
    "scheduling.k8s.io/group-name": re.compile(r"([a-z0-9.-]+\.)?volcano\.sh/(?!.*gpu)"),
    "pod-group-name": re.compile(r"([a-z0-9.-]+\.)?(kai\.scheduler|run\.ai|runai)/"),
}


def unhonoured(pod: Pod, document: Document, *, follows: bool) -> Iterator[str]:
    """`pod` is as it was first seen, and `document` as it is now."""
    metadata, spec = document["metadata"], document["spec"]
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    judge = _Judge(pod, document, follows)
    resources = {
        name: ""
        for each in (*(spec.get("initContainers") or ()), *spec["containers"])
        for name in asked_by(each)
    }
    for noun, given, why_not in (
        ("resource", resources, judge.resource),
        ("annotation", annotations, judge.annotation),
        ("label", labels, judge.label),
    ):
        keys = (key for key in given if _THEIRS.match(key) or key == kai.MEMORY)
        for key in islice(keys, MOST_SPELT):
            if why := why_not(key, given[key]):
                yield f"the {noun} {key} is not honoured: {why}"


class _Judge:
    """Each method says why a key of theirs is not honoured, or gives None."""

    def __init__(self, pod: Pod, document: Document, follows: bool) -> None:
        self._pod, self._scheduler = pod, document["spec"].get("schedulerName", "")
        self._annotations: Mapping[str, str] = document["metadata"].get("annotations") or {}
        self._fractions = kai.read_fractions(document)[1]
        # A near miss has an Event of its own, unless what it is near to is given too.
        self._misspelt = {asked for _, asked, _ in misspelt_resources(document)}
        if any(each.wants_cards for each in pod.containers):
            given = {*pod.annotations, *(name for c in pod.containers for name in c.resources)}
            meant = {key: label_meant_by(key) for key in pod.annotations}
            self._misspelt |= {key for key, name in meant.items() if name and name not in given}
        self._is_assigned = follows and any(key in self._annotations for key in (HAMI, VOLCANO))
        self._is_placed = not follows and any(each.wants_cards for each in pod.containers)

    def resource(self, key: str, _: str) -> str | None:
        if key in RESOURCES or key in self._misspelt:
            return None
        return "gpuwarden neither offers it nor takes a limit from it"

    def label(self, key: str, _: str) -> str | None:
        if key in WISHES or key in (kai.FRACTION, kai.MEMORY):
            return "write it as an annotation"
        return None if key == XGPU_CARDS else self._other(key)

    def annotation(self, key: str, text: str) -> str | None:
        if key in self._fractions:
            return self._fractions[key] or self._fraction()
        if key in (kai.CONTAINER, kai.CARDS):
            if not self._fractions:
                return f"it needs {kai.FRACTION} or {kai.MEMORY}"
            is_idle = key == kai.CARDS and not self._pod.fractions.groups
            return "without KAI, nvidia.com/gpu gives the number of cards" if is_idle else None
        if key in _ASSIGNING and self._is_assigned:
            return None
        if key in WISHES:
            return self._wish(key, text)
        if key in MODES:
            shared = "the pod shares whole cards, as in the mode hami-core"
            return None if "hami-core" in text else shared
        if key == NODE_POLICY:
            if NODE_POLICIES.get(self._scheduler) == text:
                return None
            profile = (
                f"gpu-{text}" if text in ("binpack", "spread") else "gpu-binpack or gpu-spread"
            )
            return f"the scheduler chooses the node; give the pod schedulerName: {profile}"
        return "write it as a label" if key == XGPU_CARDS else self._other(key)

    def _fraction(self) -> str | None:
        pod = self._pod
        if all(n in pod.grants or pod.container(n).wants_cards for n in pod.fractions.limits):
            return None
        return (
            "no reservation pod of KAI's holds a card for it on this node; "
            "without KAI, ask for nvidia.com/gpu in that container too"
        )

    def _wish(self, key: str, text: str) -> str | None:
        if not self._is_placed:
            return "gpuwarden's device plugin does not choose this pod's cards"
        now, then = wishes.read_wishes({key: text}), self._pod.wishes
        if key == wishes.POLICY:
            known = (*wishes.ORDERS, wishes.MUTEX)
            if others := [each for each in wishes.listed(text) if each not in known]:
                return f"of its policies, {others[0][:40]!r} is none of {', '.join(known)}"
            is_same = (now.order, now.idle_only) == (then.order, then.idle_only)
        elif key == wishes.NUMA_BIND:
            if text not in (*wishes.TRUE, *wishes.FALSE):
                return "write true or false"
            is_same = now.one_numa_node == then.one_numa_node
        else:
            is_same = now.lists.get(key) == then.lists.get(key)
        return None if is_same else "it counts only as the pod is created"

    def _other(self, key: str) -> str | None:
        if key in _LIMITS or key in self._misspelt or _RECORDS.fullmatch(key):
            return None
        if any(mark in self._annotations and keys.match(key) for mark, keys in _MARKS.items()):
            return None
        return "gpuwarden does not read it"
