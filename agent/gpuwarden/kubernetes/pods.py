"""What the agent keeps of a pod: what it asks for, and what it has been granted."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Literal

from pydantic import Field

from gpuwarden.discovery.dialects import LABELS, MOST_SPELT, OURS, label_meant_by
from gpuwarden.kubernetes.host_memory import memory_limit
from gpuwarden.kubernetes.kai import Fractions, read_fractions
from gpuwarden.kubernetes.resources import RESOURCES, XGPU_CARDS, whole_quantity
from gpuwarden.kubernetes.wishes import Wishes, read_wishes
from gpuwarden.model.labels import kept_labels
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import PodRef
from gpuwarden.model.validation import StrictModel

Document = dict[str, Any]

# A static pod runs under this UID, which is also where kubectl looks for its Events.
MIRROR_OF = "kubernetes.io/config.mirror"
LONGEST_VALUE = 100
MOST_ANNOTATIONS = 256
_KEYS = {key for key, *_ in LABELS}
VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_VARIABLES = ("CUDA_", "GPU_CORE_", "MTHREADS_QOS_", "GPUWARDEN_SHIM", VISIBLE)


class Grant(StrictModel):
    cards: dict[str, Limits]  # its cores and memory by UUID, in the container's order
    raised: Limits = Limits()  # booked beyond those, where the operator allows it
    devices: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # the kubelet's, by resource


class PodContainer(StrictModel):
    name: str
    kind: Literal["init", "sidecar", "app"] = "app"
    resources: dict[str, int] = Field(default_factory=dict)
    environment: dict[str, str] = Field(default_factory=dict)  # only what the spec spells out
    host_memory: int | None = None  # its limit in bytes, or its pod's if that is less

    @property
    def lasts(self) -> bool:
        return self.kind != "init"

    @property
    def wants_cards(self) -> bool:
        return any(RESOURCES[name].is_device and count for name, count in self.resources.items())


class Pod(StrictModel):
    uid: str
    namespace: str
    name: str
    containers: tuple[PodContainer, ...]  # in the order in which they are admitted and started
    annotations: dict[str, str] = Field(default_factory=dict)  # ours, labels included
    first_annotations: dict[str, str] = Field(default_factory=dict)  # they bound later ones
    labels: dict[str, str] = Field(default_factory=dict)  # for usage reports
    xgpu_cards: str = "1"
    wishes: Wishes = Wishes()
    fractions: Fractions = Fractions()
    told: tuple[str, ...] = ()  # what it has heard is not honoured, so that it hears each once
    priority: int = 0
    controller: str | None = None  # the UID of what replaces it if it fails
    is_admitted: bool = False
    ids: dict[str, str] = Field(default_factory=dict)  # of its containers, once the API has them
    grants: dict[str, Grant] = Field(default_factory=dict)  # by container

    def ref(self, container: str | None = None) -> PodRef:
        return PodRef(uid=self.uid, namespace=self.namespace, name=self.name, container=container)

    def container(self, name: str) -> PodContainer:
        """An ephemeral container is in no list of ours, and has no resources."""
        return next((c for c in self.containers if c.name == name), PodContainer(name=name))

    def updated(self, news: "Pod") -> "Pod":
        """All else stays as first seen, so that no edit can move a grant."""
        changing = ("annotations", "labels", "is_admitted", "ids")
        changes = {name: getattr(news, name) for name in changing}
        if news.fractions.is_reservation:  # It names its card only once it runs.
            changes["fractions"] = news.fractions
        return self.model_copy(update=changes)

    def with_grant(self, container: str, grant: Grant) -> "Pod":
        return self.model_copy(update={"grants": self.grants | {container: grant}})


def uid_of(document: Document) -> str:
    metadata = document["metadata"]
    # Anyone can write the annotation. Only a hash is taken, which is the UID of no ordinary pod.
    static = (metadata.get("annotations") or {}).get(MIRROR_OF, "")
    return str(static if re.fullmatch("[0-9a-f]{32}", static) else metadata["uid"])


def has_ended(document: Document) -> bool:
    return document.get("status", {}).get("phase") in ("Succeeded", "Failed")


def read_pod(document: Document) -> Pod:
    metadata, spec, status = document["metadata"], document["spec"], document.get("status", {})
    labels = metadata.get("labels") or {}
    ours = _ours(labels | (metadata.get("annotations") or {}))
    fractions, _ = read_fractions(document)
    ours |= fractions.as_ours(ours)
    first = [
        _container(each, "sidecar" if each.get("restartPolicy") == "Always" else "init", spec)
        for each in spec.get("initContainers") or ()
    ]
    owners = metadata.get("ownerReferences") or ()
    lists = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    return Pod(
        uid=uid_of(document),
        namespace=metadata["namespace"],
        name=metadata["name"],
        containers=(*first, *(_container(each, "app", spec) for each in spec["containers"])),
        annotations=ours,
        first_annotations=ours,
        labels=kept_labels(labels),
        xgpu_cards=labels.get(XGPU_CARDS, "1"),
        wishes=read_wishes(metadata.get("annotations") or {}),
        fractions=fractions,
        priority=spec.get("priority") or 0,
        controller=next((each["uid"] for each in owners if each.get("controller")), None),
        is_admitted="startTime" in status,
        ids={
            each["name"]: each["containerID"].rpartition("/")[2]
            for key in lists
            for each in status.get(key) or ()
            if each.get("containerID")
        },
    )


def misspelt_resources(document: Document) -> Iterator[tuple[str, str, str]]:
    """The container, what it asks for, and the resource that it may mean."""
    spec = document["spec"]
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        asked = asked_by(container)
        for name in islice(asked, MOST_SPELT):
            if (meant := label_meant_by(name)) and meant in RESOURCES and meant not in asked:
                yield container["name"], name, meant


def asked_by(container: Document) -> Document:
    resources = container.get("resources") or {}
    return dict(resources.get("requests") or {}) | (resources.get("limits") or {})


def _ours(annotations: Mapping[str, str]) -> dict[str, str]:
    # Known keys first, so that a flood of others cannot push them out.
    keys = sorted(
        (key for key in annotations if key in _KEYS or key.startswith(OURS)),
        key=lambda key: (key not in _KEYS, key),
    )
    others = (key for key in annotations if not key.startswith(OURS))
    keys += filter(label_meant_by, islice(others, MOST_SPELT))  # Only to be reported.
    return {key: annotations[key][:LONGEST_VALUE] for key in keys[:MOST_ANNOTATIONS]}


def _container(
    document: Document, kind: Literal["init", "sidecar", "app"], spec: Document
) -> PodContainer:
    asked = asked_by(document)
    counts = {name: whole_quantity(text) for name, text in asked.items() if name in RESOURCES}
    return PodContainer(
        name=document["name"],
        kind=kind,
        host_memory=memory_limit(document, spec),
        resources={name: count for name, count in counts.items() if count is not None},
        environment={
            each["name"]: each["value"][:LONGEST_VALUE]
            for each in document.get("env") or ()
            # What refers to another variable is read from the runtime, once it has been expanded.
            if each["name"].startswith(_VARIABLES) and "$(" not in each.get("value", "$(")
        },
    )
