"""What a pod's container asks for, in every dialect."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuwarden.discovery.dialects import OURS, DialectSettings, Requested, read_requested
from gpuwarden.kubernetes.pods import Pod, PodContainer
from gpuwarden.kubernetes.resources import RESOURCES, XGPU_CARDS
from gpuwarden.kubernetes.wishes import LONGEST_LIST, Wishes
from gpuwarden.model.limits import Limits
from gpuwarden.model.units import parse_size

WHOLE_CARD = parse_size("100%")
BOOKED = ("cores", "memory")


class RefusalError(Exception):
    """Why a pod cannot have a card, and what its owner can do."""


@dataclass(frozen=True)
class Request:
    container: PodContainer
    cards: int
    limits: Limits  # the cores and memory on each; None is the operator's default, if there is one
    wishes: Wishes = field(default_factory=Wishes)


def _resources(pod: Pod, container: PodContainer) -> dict[str, str]:
    # A count is no limit, and would hide xGPU's fraction, which is an annotation of the same name.
    amounts = {k: str(n) for k, n in container.resources.items() if RESOURCES[k].unit != "cards"}
    return amounts | {XGPU_CARDS: pod.xgpu_cards}


def _annotations_for(pod: Pod, name: str, annotations: Mapping[str, str]) -> dict[str, str]:
    """`gpuwarden.io/cores.NAME` is for one container, and beats `gpuwarden.io/cores`."""
    names = {each.name for each in pod.containers} | {name}
    general, own = {}, {}
    for key, text in annotations.items():
        limit, _, whose = key.removeprefix(OURS).partition(".")
        if not key.startswith(OURS) or whose not in names:
            general[key] = text
        elif whose == name:
            own[OURS + limit] = text
    return general | own


def requested_by(
    pod: Pod,
    container: PodContainer,
    annotations: Mapping[str, str],
    environment: Mapping[str, str],
    settings: DialectSettings,
) -> Requested:
    labels = _annotations_for(pod, container.name, annotations) | _resources(pod, container)
    return read_requested(labels, environment, settings)


def requested_by_resources(
    pod: Pod, container: PodContainer, settings: DialectSettings
) -> Requested:
    """What the scheduler and any quota have counted."""
    return read_requested(_resources(pod, container), {}, settings)


def request_of(
    pod: Pod, container: PodContainer, settings: DialectSettings, default: Limits
) -> Request:
    """Resources come first. Annotations and variables fill in only what those leave out."""
    if key := pod.wishes.too_long:
        raise RefusalError(f"{key} is longer than {LONGEST_LIST} characters")
    if pod.fractions.is_reservation:  # KAI divides all of the card, whatever the default.
        return Request(container, 1, Limits(cores=100, memory=WHOLE_CARD))
    settings = settings.model_copy(update={"allow_opt_out": False})  # Opting out books no more.
    counted = requested_by_resources(pod, container, settings)
    rest = requested_by(pod, container, pod.first_annotations, container.environment, settings)
    cores = counted.limits.cores or rest.limits.cores
    memory = counted.limits.memory or rest.limits.memory
    missing = {name for name, value in zip(BOOKED, (cores, memory), strict=True) if not value}
    if problems := counted.problems or (missing & rest.unreadable and rest.problems):
        raise RefusalError(f"container {container.name}: {problems[0]}")
    # As in HAMi, so that a pod with no cap is not put where it could starve others.
    if not (memory or default.memory):
        memory = WHOLE_CARD
    if memory == WHOLE_CARD and not (cores or default.cores):
        cores = 100
    swap = {"swap": rest.limits.swap, "memory_request": rest.limits.memory_request}
    limits = Limits(cores=cores, memory=memory).model_copy(update=swap)
    return Request(container, _count(pod, container), limits, pod.wishes)


def _count(pod: Pod, container: PodContainer) -> int:
    counts = [n for name, n in container.resources.items() if RESOURCES[name].unit == "cards"]
    if any(counts):
        return max(counts)
    if not pod.xgpu_cards.isdecimal():
        raise RefusalError(f"{XGPU_CARDS} must be a whole number from 1")
    return int(pod.xgpu_cards)
