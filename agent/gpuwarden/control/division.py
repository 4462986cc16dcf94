"""Divides one window's busy time between the tenants, on the best basis that there is."""

from collections.abc import Collection, Mapping, Set

from gpuwarden.control.state import State, is_at_work, is_recent, mode_of
from gpuwarden.control.trust import MARGIN
from gpuwarden.control.turn_usage import Paused, TurnUsage
from gpuwarden.control.turns import rest_after, room_for
from gpuwarden.control.usage import (
    LAG_SECONDS,
    Basis,
    CreditScale,
    DenseScale,
    DeviceMeans,
    basis_of,
    leaves_remainder,
)
from gpuwarden.model.record import record
from gpuwarden.model.sample import Counters, Sample

STRANGER = ""  # stands for processes that were credited but belong to no tenant
# Beside busy gates, one with a tenth of the card can go this long with no sample to its name.
LONGEST_UNCREDITED = 10.0
LONGEST_GAP = 10.0  # between the bursts of a tenant that is still part of the mix


@record
class Division:
    basis: Basis
    active: Set[str]
    # A tenant that is left out used nothing. A remainder can be negative, since NVML lags.
    usage: Mapping[str, float]
    means: DeviceMeans
    slicing: float = 1.0
    delivered: float = 1.0  # the part of their targets that a full card gives its tenants
    credit_scale: CreditScale = CreditScale()
    turn_usage: TurnUsage = TurnUsage()
    dense_scale: DenseScale | None = None  # only where counters divide the total


def divide(
    state: State,
    sample: Sample,
    credited: Mapping[str, float],
    gates: Mapping[str, Counters],
    seconds: float,
) -> Division:
    tenants, busy = state.tenants, sum(credited.values())
    seen = {name for name in gates if is_recent(tenants[name].active_at, sample)}
    unseen = _unseen(state, sample, gates)
    counted = bool(seen) and all(tenants[name].watched_for > LAG_SECONDS for name in seen)
    ungated = sum(part for name, part in credited.items() if name not in gates)
    means = state.device_means.updated(busy, ungated, gates, seconds, counted=counted)
    active = seen | unseen
    allowed = sum(tenants[name].target or 0.0 for name in active - {STRANGER})
    basis = basis_of(active, unseen, allowed, means)
    if basis is Basis.ALONE:
        return Division(basis, active, dict.fromkeys(active, busy), means)
    if basis is Basis.COUNTERS:
        dense_scale = _dense_scale(state, sample).updated(means, seen, seconds)
        parts = {name: means.calibrated(gates[name], dense_scale.factor) for name in seen}
        return Division(basis, active, parts, means, dense_scale=dense_scale)
    if not unseen:  # One of the gates does not count all of its work, or lately did not.
        goes_on = busy - sum(each.charged for each in gates.values()) > MARGIN
        return Division(basis, active, credited, means, means.slicing([1.0]) if goes_on else 1.0)
    charges = {name: tenants[name].gate.charge_for(gates[name]) for name in seen}
    left = busy - sum(charges.values())
    is_left = counted and leaves_remainder(allowed, means)
    scale = state.credit_scale.updated(left if is_left else ungated, ungated, seconds)
    scaled = {name: part * scale.factor for name, part in credited.items()}
    usage = (dict.fromkeys(unseen, left) if basis is Basis.REMAINDER else scaled) | charges
    room = room_for(
        (tenants[name], mode_of(tenants[name], sample.tenants[name], sample.now))
        for name in active - {STRANGER}
    )
    paused = {
        name: Paused(tenant.pause, tenant.target, tenant.trust.excess)
        for name in unseen - {STRANGER}
        if (tenant := tenants[name]).target and not sample.tenants[name].is_stuck
    }
    free = [1.0] * (len(unseen) - len(paused))
    slicing = means.slicing(free + _spills(paused.values(), means, room))
    # Targets leave room to grow, so they can add up to more than the card.
    delivered = means.busy / max(min(allowed, 1.0), means.busy) if means.is_full else 1.0
    by_turns = TurnUsage()
    if len(paused) == len(active):
        by_turns = state.turn_usage.updated(paused, busy, seconds, is_full=means.is_full)
    return Division(basis, active, usage, means, slicing, delivered, scale, by_turns)


def _dense_scale(state: State, sample: Sample) -> DenseScale:
    """It starts afresh when a tenant leaves the mix, or others would pay for that one's error."""
    lately = {name for name, t in state.tenants.items() if sample.now - t.active_at < LONGEST_GAP}
    return state.dense_scale if state.dense_scale.tenants <= lately else DenseScale()


def _unseen(state: State, sample: Sample, gates: Mapping[str, Counters]) -> set[str]:
    """Those at work with no gate to count it."""
    last_active = {STRANGER: state.stranger_at}
    last_active |= {name: t.active_at for name, t in state.tenants.items() if name not in gates}
    unseen = {name for name, at in last_active.items() if is_recent(at, sample)}
    unseen |= {
        name
        for name, tenant in state.tenants.items()
        if name not in gates
        and is_at_work(tenant, mode_of(tenant, sample.tenants[name], sample.now), sample)
    }
    latest = max(last_active, key=last_active.__getitem__)
    goes_on = state.device_means.residual > MARGIN / 2
    if goes_on and sample.now - last_active[latest] < LONGEST_UNCREDITED:
        unseen.add(latest)
    return unseen


def _spills(paused: Collection[Paused], means: DeviceMeans, room: float) -> list[float]:
    unexplained = max(1 - sum(each.duty for each in paused) / max(means.residual, MARGIN), 0.0)
    return [
        each.loop.spill(each.target, rest_after(each.duty, each.target, room), unexplained)
        for each in paused
    ]
