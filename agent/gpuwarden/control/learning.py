"""The part of a step that learns from a window of samples: usage, trims and trust."""

from gpuwarden.control import mps
from gpuwarden.control.division import STRANGER, Division, divide
from gpuwarden.control.loops import GateLoop, PauseLoop
from gpuwarden.control.pid import clamp
from gpuwarden.control.state import (
    LATELY,
    State,
    TenantState,
    counter_rates,
    mode_of,
    slowness,
)
from gpuwarden.control.trust import TOLERATED_EXCESS
from gpuwarden.control.tuning import Gains, Tuning
from gpuwarden.control.usage import LAG_SECONDS, NOISY_WEIGHT, SMOOTHING_SECONDS, Basis, smoothed
from gpuwarden.model.entitlement import Group
from gpuwarden.model.plan import Mode, Spent
from gpuwarden.model.record import record, replace
from gpuwarden.model.sample import Counters, Presence, Sample, Window

# Of a tenant that is seen only from outside, so that what is set aside for it can grow.
HEADROOM = 1.25


def window_of(state: State, sample: Sample) -> Window | None:
    if sample.window is not None:
        return mps.without_server(sample, sample.window)
    # A driver may give no samples at all while only MPS clients are at work.
    silence = 0.0 if state.sampled_at is None else sample.now - state.sampled_at
    is_silent = silence > LATELY / 3 * slowness(sample)
    return Window(silence, {}) if is_silent and mps.unsampled(sample) else None


def learn(
    state: State, sample: Sample, window: Window, tuning: Tuning
) -> tuple[State, dict[str, Spent]]:
    # A longer window follows an outage, and must not jolt the means or the integrals.
    now, seconds = sample.now, min(window.seconds, SMOOTHING_SECONDS)
    all_rates = {
        name: counter_rates(state.tenants[name].counters, presence.counters, window.seconds)
        for name, presence in sample.tenants.items()
    }
    credited = _credit(sample, window) | mps.own_accounts(sample, all_rates)
    noted, all_counters = {}, {}
    for name, presence in sample.tenants.items():
        tenant, rates = state.tenants[name], all_rates[name]
        ungated_work = any(window.busy.get(pid) for pid in presence.ungated)
        noted[name] = tenant = replace(
            tenant,
            counters=presence.counters,
            active_at=now if name in credited or rates.charged else tenant.active_at,
            held_at=now if rates.held else tenant.held_at,
            yielded_at=now if rates.yielded else tenant.yielded_at,
            ungated_at=now if ungated_work else tenant.ungated_at,
            unfenced_at=now if rates.unfenced else tenant.unfenced_at,
        )
        if mode_of(tenant, presence, now) is Mode.GATE:
            all_counters[name] = rates

    stranger_at = now if STRANGER in credited else state.stranger_at
    state = replace(state, tenants=noted, stranger_at=stranger_at)
    # A batch that never ends may be on the card or not, and only NVML can tell.
    gates = {name: it for name, it in all_counters.items() if not sample.tenants[name].is_stuck}
    division = divide(state, sample, credited, gates, seconds)
    # The loops count time in samples, or a slow sampler would make them swing.
    loop_seconds = min(window.seconds / slowness(sample), SMOOTHING_SECONDS)
    tenants, spent = {}, {}
    for name, tenant in noted.items():
        usage, counters = division.usage.get(name, 0.0), all_counters.get(name)
        seen = _Evidence(name, now, loop_seconds, division, usage, credited.get(name, 0.0))
        # A total never falls, so a negative remainder comes off the next ones, as far as lag goes.
        used = usage * window.seconds - tenant.overbilled
        if (overbilled := clamp(-used, 0.0, LAG_SECONDS)) != tenant.overbilled:
            tenant = replace(tenant, overbilled=overbilled)
        tenants[name] = _steer(tenant, sample.tenants[name], seen, counters, tuning)
        spent[name] = Spent(max(used, 0.0), _held(tenant, counters) * window.seconds)
    if state.people:
        tenants |= _note_group_shortfalls(tenants, sample, division, loop_seconds)
    state = replace(
        state,
        tenants=tenants,
        device_means=division.means,
        basis=division.basis,
        credit_scale=division.credit_scale,
        dense_scale=division.dense_scale or state.dense_scale,
        turn_usage=division.turn_usage,
        sampled_at=now,
    )
    return state, spent


def _note_group_shortfalls(
    tenants: dict[str, TenantState], sample: Sample, division: Division, seconds: float
) -> dict[str, TenantState]:
    """A budget's cores are due to all of a person's tenants together."""
    groups: dict[Group, set[str]] = {}
    for name, tenant in tenants.items():
        if group := tenant.entitlement.group:
            groups.setdefault(group, set()).add(name)
    noisy, noted = division.basis is Basis.CREDITS, {}
    for group, names in groups.items():
        share, busy = group.entitlement.guarantee, names & division.active
        able = (
            n for n in busy if not (sample.tenants[n].is_swapped or sample.tenants[n].is_moving)
        )
        wanted = sum(min(tenants[n].wanted, tenants[n].entitlement.most) for n in able)
        due = share if wanted >= share and division.active - names else 0.0
        got = sum(division.usage.get(name, 0.0) for name in names)
        for name in names:
            shortfall = tenants[name].group_shortfall.updated(
                due if name in busy else 0.0, got, sample.now, seconds, noisy=noisy
            )
            noted[name] = replace(tenants[name], group_shortfall=shortfall)
    return noted


def _credit(sample: Sample, window: Window) -> dict[str, float]:
    owners = {pid: name for name, p in sample.tenants.items() for pid in p.gated | p.ungated}
    credited: dict[str, float] = {}
    for pid, busy in window.busy.items():
        if busy > 0:
            owner = owners.get(pid, STRANGER)
            credited[owner] = credited.get(owner, 0.0) + busy
    return credited


def _held(tenant: TenantState, counters: Counters | None) -> float:
    if counters is not None:
        return min(counters.held, 1.0)
    return 0.0 if tenant.target is None else 1 - tenant.pause.duty(tenant.target)


@record
class _Evidence:
    name: str
    now: float
    seconds: float
    division: Division
    usage: float
    credited: float


def _steer(
    tenant: TenantState,
    presence: Presence,
    seen: _Evidence,
    counters: Counters | None,
    tuning: Tuning,
) -> TenantState:
    """`counters` is given exactly when the tenant is on the gate."""
    basis, target = seen.division.basis, tenant.target
    noisy, share = basis is Basis.CREDITS, tenant.entitlement.guarantee
    # Until there is that much to go by, it is a plain mean of what there is.
    tenant = replace(tenant, watched_for=tenant.watched_for + seen.seconds)
    span = SMOOTHING_SECONDS / (NOISY_WEIGHT if noisy else 1)
    usage = max(smoothed(tenant.usage, seen.usage, seen.seconds, min(span, tenant.watched_for)), 0)
    if target is None:
        return replace(tenant, usage=usage, wanted=min(usage * HEADROOM, 1.0))
    if tenant.entitlement.group:  # Its share is due only out of what its owner gets.
        share = min(share, target)
    if counters is None:
        allowed, gate = target, tenant.gate
        pause = _correct_pause(tenant, target, seen, tuning.pause)
        wanted = 1.0 if pause.duty(target) < 1 else min(usage * HEADROOM, 1.0)
        wants_share = seen.name in seen.division.active and seen.division.means.is_full
    else:
        # The target lags when neighbours come and go, and the time that a gate stood open does not.
        # Nor is it a cheat for work that it showed, though a neighbour's lies made that look less.
        shown = max(counters.dense, counters.running) + counters.sparse * tenant.gate.scales[1]
        allowed = max(target, min(counters.open, max(presence.entitlement.bound, shown)))
        pause = PauseLoop()
        gate = _correct_gate(tenant, presence, seen, counters, tuning.gate)
        unhindered = _unhindered(shown, counters.held)
        wanted = smoothed(tenant.wanted, unhindered, seen.seconds, horizon=seen.seconds)
        wants_share = unhindered >= share
    wants_share &= not (presence.is_swapped or presence.is_moving)
    # Alone, it is below its share only while it repays a long kernel.
    due = share if wants_share and seen.division.active - {seen.name} else 0.0
    got = seen.division.turn_usage.usage.get(seen.name, seen.usage)
    shortfall = tenant.shortfall.updated(due, got, seen.now, seen.seconds, noisy=noisy)
    trust = tenant.trust.updated(
        0.0 if presence.is_moving else seen.credited - allowed,
        seen.seconds,
        seen.now,
        noisy=basis is not Basis.ALONE,
        paused=counters is None,
    )
    if counters is not None and seen.now < trust.evades_gate_until:
        pause = PauseLoop.owing(tuning.pause, TOLERATED_EXCESS)
    return replace(
        tenant, usage=usage, wanted=wanted, gate=gate, pause=pause, trust=trust, shortfall=shortfall
    )


def _correct_pause(tenant: TenantState, target: float, seen: _Evidence, gains: Gains) -> PauseLoop:
    loop, division = tenant.pause, seen.division
    # While it gets no turns, the lag in a remainder would look like work that outlasts a stop.
    used = seen.usage if loop.duty(target) or division.basis is Basis.ALONE else seen.credited
    if not tenant.entitlement.top.guarantee:  # It bears its part of what switching loses.
        used /= division.delivered
    noisy, by_turns = division.basis is Basis.CREDITS, division.turn_usage.usage.get(seen.name)
    return loop.updated(gains, target, used, seen.seconds, noisy=noisy, by_turns=by_turns)


def _correct_gate(
    tenant: TenantState, presence: Presence, seen: _Evidence, counters: Counters, gains: Gains
) -> GateLoop:
    gate, division = tenant.gate, seen.division
    if presence.is_stuck or tenant.watched_for <= LAG_SECONDS + seen.seconds:
        return gate  # At first, NVML still shows what it did with no gate.
    if division.basis in (Basis.ALONE, Basis.COUNTERS):
        return gate.updated(gains, seen.usage, counters, seen.seconds)
    return gate.nudged(gains, seen.credited, counters, seen.seconds, division.slicing)


def _unhindered(work: float, held: float) -> float:
    """Its work, as a part of the time for which it was not held."""
    return work / max(1 - held, work) if work else min(held, 1.0)
