"""Holds what a pod's annotations ask for to what the pod was granted."""

from collections.abc import Collection
from typing import Any

from gpuwarden.model.entitlement import Policy
from gpuwarden.model.keys import KEYS
from gpuwarden.model.limits import Limits
from gpuwarden.model.units import Size

# What each limit comes to when nothing sets it. The card's own policy may be as low as strict.
UNSET = {name: key.counts_as for name, key in KEYS.items() if key.counts_as} | {
    "policy": Policy.STRICT
}


def exceeds(name: str, value: Any, bound: Any, card_bytes: int | None) -> bool:
    if isinstance(value, Size):
        mine, most = value.on_card(card_bytes), bound.on_card(card_bytes)
        return value != bound and (mine is None or most is None or mine > most)
    if isinstance(value, bool):  # To stay on the card is more than to be swapped.
        return bool(bound) and not value
    if choices := KEYS[name].form.choices:
        return choices.index(value) > choices.index(bound)
    return bool(value > bound)


def bounded(
    wanted: Limits,
    granted: Limits,
    default: Limits,
    unbounded: Collection[str],
    card_bytes: int | None,
) -> tuple[Limits, dict[str, Any]]:
    """Returns the limits to apply, and for each that asked for too much, the most it may have."""
    values, bounds = granted.given(), UNSET | default.given() | granted.given()
    held = {}
    for name, value in wanted.given().items():
        if (
            name in unbounded
            or name not in bounds
            or not exceeds(name, value, bounds[name], card_bytes)
        ):
            values[name] = value
        else:
            held[name] = bounds[name]
    # A request is a guarantee, so it is held to the memory that the pod booked.
    cap = values.get("memory", default.memory)
    booked = cap if "memory_request" in unbounded else granted.memory or default.memory
    if request := values.get("memory_request"):
        if booked is None and "memory_request" not in unbounded:
            del values["memory_request"]
        for bound in filter(None, (booked, cap)):
            if exceeds("memory_request", request, bound, card_bytes) and booked:
                request = values["memory_request"] = held["memory_request"] = bound
    cores = values.get("cores", 100)
    # A share is also a guarantee, which this pod never booked. A ceiling holds it just as well.
    is_unbooked = "cores" not in unbounded and not granted.cores and default.cores in (None, 100)
    if is_unbooked and values.pop("cores", 100) < 100:
        values["ceiling"] = min(cores, values.get("ceiling", bounds.get("ceiling", 100)))
        return Limits(**values), held
    # A share beats the default's ceiling, so one that is new must not be above it.
    inherited = default.ceiling if granted.cores == 100 and "ceiling" not in unbounded else None
    if (ceiling := values.get("ceiling", inherited or 100)) < cores < 100:
        values["cores"] = ceiling
    return Limits(**values), held
