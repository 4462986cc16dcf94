"""Works out a pod's container's limits from its grant and its latest annotations."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuwarden.discovery.dialects import HAMI_POLICY, Requested, read_requested
from gpuwarden.kubernetes import swapping
from gpuwarden.kubernetes.bookings import booking_of, with_raise
from gpuwarden.kubernetes.bounds import bounded, exceeds
from gpuwarden.kubernetes.placement import Offer
from gpuwarden.kubernetes.pod_store import PodStore
from gpuwarden.kubernetes.pods import Grant, Pod
from gpuwarden.kubernetes.requests import BOOKED, requested_by, requested_by_resources
from gpuwarden.model.booking import Booking
from gpuwarden.model.event import EventKind
from gpuwarden.model.limits import Limits
from gpuwarden.model.units import parse_size
from gpuwarden.node.node import Node

# For a limit that cannot be read, and that neither a grant nor the operator's default supplies.
LAST_RESORT: dict[str, Any] = {"cores": 10, "memory": parse_size("10%")}
OPT_OUTS = (HAMI_POLICY, "CUDA_DISABLE_CONTROL")

Remark = tuple[EventKind, str]


@dataclass
class Outcome:
    limits: Limits = Limits()
    gpu_limits: dict[str, Limits] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)
    granted: tuple[str, ...] = ()


def _on_card(requested: Requested, number: int | None) -> dict[str, Any]:
    own = None if number is None else requested.by_card.get(number)
    return requested.limits.given() | (own.given() if own else {})


def _unchecked(values: Mapping[str, Any]) -> Limits:
    """A ceiling from one source may be below the cores from another, until they are bounded."""
    return Limits.model_construct(**values)


def _whole(booking: Booking) -> int:
    return booking.memory + booking.swappable


def _booked(grant: Grant) -> tuple[str, ...]:
    """The limits that take room, so that a raise must find more."""
    swaps = any(own.swap for own in grant.cards.values())
    return (*BOOKED, *swapping.TERMS) if swaps else BOOKED


class Granting:
    def __init__(
        self, node: Node, pod_store: PodStore, allow_raising: Collection[str], *, follows: bool
    ) -> None:
        self._node, self._pod_store, self._allowed = node, pod_store, frozenset(allow_raising)
        self._follows = follows

    def review(
        self, pod: Pod, name: str, environment: Mapping[str, str], visible: Sequence[str]
    ) -> Outcome:
        """`visible` gives the cards of a container that has no grant. A raise is booked here."""
        settings, default = self._node.containers.settings, self._node.services.registry.default
        container, grant = pod.container(name), pod.grants.get(name)
        grant = grant if grant and grant.cards else None  # A parked pod has only devices.
        first, latest = (
            requested_by(pod, container, annotations, environment, settings)
            for annotations in (pod.first_annotations, pod.annotations)
        )
        counted = requested_by_resources(pod, container, settings).limits.given()
        counted.pop("policy", None)  # Resources only imply one, and `force` may say otherwise.
        # An opt-out that the operator allows is above any grant.
        opt_outs = {key: environment[key] for key in OPT_OUTS if key in environment}
        lifted = read_requested({}, opt_outs, settings).limits.given().keys() & BOOKED
        no_room = None
        if grant:
            grant, no_room = self._book_raise(pod, name, grant, latest.limits, lifted)
        cards = list(grant.cards) if grant else visible
        unbounded = lifted | (self._allowed - set(_booked(grant)) if grant else self._allowed)
        # KAI's fractions have no shim, so they see all of the card. A default cap stays the
        # operator's, unless a reservation has made room for the pod.
        is_fraction = name in pod.fractions.limits and not container.wants_cards
        is_lenient = self._follows or (is_fraction and bool(grant or not default.memory))
        held: dict[str, Any] = {}
        guessed: dict[str, Any] = {}

        def limits_on(number: int | None) -> Limits:
            uuid = cards[number or 0] if cards else ""
            granted, wanted = _on_card(first, number) | counted, _on_card(latest, number)
            if grant:
                granted = {key: value for key, value in granted.items() if key not in BOOKED}
                granted |= grant.cards[uuid].given() | grant.raised.given()
                if grant.cards[uuid].swap is False:  # It asked, and has no room on the host.
                    wanted.pop("swap", None)
            else:  # Nothing has counted what it asked for itself, so the default bounds that.
                for limit in (default.given().keys() & BOOKED) - counted.keys():
                    granted.pop(limit, None)
            if is_lenient and not default.on_overrun:
                # HAMi's library lets a pod past NVML's figure, and KAI holds it to nothing.
                granted["on_overrun"] = "warn"
            for limit in latest.unreadable & LAST_RESORT.keys():
                if limit not in wanted | granted | default.given():
                    wanted[limit] = guessed[limit] = LAST_RESORT[limit]
                    if limit == "memory":  # Nothing is killed on a guess.
                        granted["on_overrun"] = "warn"
            limits, too_high = bounded(
                _unchecked(wanted), _unchecked(granted), default, unbounded, self._size(uuid)
            )
            held.update(too_high)
            return limits

        outcome = Outcome(limits_on(None))
        if grant and not self._follows and all(uuid.startswith("GPU-") for uuid in cards):
            outcome.granted = tuple(cards)
        for number, uuid in enumerate(cards):
            if (limits := limits_on(number)) != outcome.limits:
                outcome.gpu_limits[uuid] = limits
        instead = "what the pod was granted applies" if grant else "the default applies"
        if guessed:
            instead = "it is held to " + ", ".join(f"{k} {v}" for k, v in guessed.items())
        outcome.remarks += (("limit_unreadable", f"{why}; {instead}") for why in latest.problems)
        outcome.remarks += (("limit_ignored", remark) for remark in latest.ignored)
        if grant and any(own.swap is False for own in grant.cards.values()):
            why = swapping.hindrance(container, sys.maxsize)
            outcome.remarks.append(("limit_ignored", f"swap is off, and its cap is booked: {why}"))
        for limit, most in held.items():
            why = no_room if limit in self._allowed else None
            why = why or f'more needs "{limit}" in kubernetes.allow_raising'
            remark = f"{limit} is held to {most}, which the pod was granted; {why}"
            outcome.remarks.append(("limit_ignored", remark))
        outcome.remarks += (("limit_unreadable", guess) for guess in latest.misspelt)
        return outcome

    def _size(self, uuid: str) -> int | None:
        card = self._node.services.sharing.cards.get(uuid)
        return card.memory_total if card else None

    def _book_raise(
        self, pod: Pod, name: str, grant: Grant, wanted: Limits, lifted: Collection[str]
    ) -> tuple[Grant, str | None]:
        """Returns the grant as it now stands, and why it is not as high as was wanted."""
        default = self._node.services.registry.default.given()

        def is_above(limit: str, value: Any) -> bool:
            bounds = ((u, (default | own.given()).get(limit)) for u, own in grant.cards.items())
            return any(
                b is None or exceeds(limit, value, b, self._size(uuid)) for uuid, b in bounds
            )

        raisable = self._allowed.intersection(_booked(grant)).difference(lifted)
        raised = Limits(
            **{
                k: value
                for k, value in wanted.given().items()
                if k in raisable and is_above(k, value)
            }
        )
        if grant.raised.swap is False:  # What it took meanwhile can never move.
            raised = Limits(**raised.given() | {"swap": False})
        if raised.given() == grant.raised.given():
            return grant, None
        if lack := self._lack(pod, name, grant, raised):
            return grant, lack
        grant = grant.model_copy(update={"raised": raised})
        self._pod_store.put(self._pod_store.pods[pod.uid].with_grant(name, grant))
        return grant, None

    def _lack(self, pod: Pod, name: str, grant: Grant, raised: Limits) -> str | None:
        sharing, default = self._node.services.sharing, self._node.services.registry.default
        for uuid, own in grant.cards.items():
            card = sharing.cards.get(uuid)
            if card is None or sharing.dry_run or not sharing.settings(uuid).admission:
                continue
            room = sharing.room(card, without=pod.ref(name))
            had, wanted = (
                booking_of(with_raise(own, more), default, room.settings, room.card_bytes)
                for more in (grant.raised, raised)
            )
            lacks = [room.describe_lack(each, wanted) for each in room.lacks(wanted, had)]
            if wanted.memory > had.memory or _whole(wanted) > _whole(had):
                others = (sharing.room(each) for each in sharing.cards.values() if each is not card)
                elsewhere = sum(each.overflow(Booking()) for each in others)
                elsewhere += max(_whole(wanted) - _whole(had), 0) * (len(grant.cards) - 1)
                lacks = lacks or swapping.lacks(room, wanted, elsewhere)
                on_host = wanted.swappable * len(grant.cards)
                if on_host and (why := swapping.hindrance(pod.container(name), on_host)):
                    return why
            if raised.cores == 100 and grant.raised.cores != 100:
                lacks = lacks or Offer(card.index, uuid, room).lacks(wanted, alone=True)
            if lacks:
                return f"there is no room on GPU {card.index}: {', '.join(lacks)}"
        return None
