"""The part of a step that learns from a window of samples: usage, trims and trust."""

from gpuwarden.control import mps
from gpuwarden.control.loops import NOISY_WEIGHT, PauseLoop
from gpuwarden.control.state import (
    LATELY,
    State,
    TenantState,
    counter_rates,
    is_recent,
    mode_of,
    slowness,
)
from gpuwarden.control.trust import TOLERATED_EXCESS
from gpuwarden.control.tuning import Tuning
from gpuwarden.control.usage import LAG_SECONDS, SMOOTHING_SECONDS, Basis, estimate, smoothed
from gpuwarden.model.plan import Mode, Spent
from gpuwarden.model.record import record, replace
from gpuwarden.model.sample import Counters, Presence, Sample, Window

STRANGER = ""  # stands for processes that were credited but belong to no tenant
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
    last_active = {STRANGER: stranger_at} | {name: t.active_at for name, t in noted.items()}
    active = frozenset(name for name, at in last_active.items() if is_recent(at, sample))
    counted = all(name in all_counters and noted[name].watched_for > LAG_SECONDS for name in active)
    device_means = state.device_means.updated(
        sum(credited.values()), all_counters, seconds, counted=counted
    )
    basis, usage = estimate(credited, all_counters, active, device_means)
    # The loops count time in samples, or a slow sampler would make them swing.
    loop_seconds = min(window.seconds / slowness(sample), SMOOTHING_SECONDS)
    tenants = {
        name: _steer(
            tenant,
            sample.tenants[name],
            _Evidence(now, loop_seconds, basis, usage.get(name, 0.0), credited.get(name, 0.0)),
            all_counters.get(name),
            tuning,
        )
        for name, tenant in noted.items()
    }
    billed = window.seconds
    spent = {
        name: Spent(usage.get(name, 0.0) * billed, _held(tenant, all_counters.get(name)) * billed)
        for name, tenant in noted.items()
    }
    state = replace(state, tenants=tenants, device_means=device_means, basis=basis)
    return replace(state, sampled_at=now, stranger_at=stranger_at), spent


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
    now: float
    seconds: float
    basis: Basis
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
    noisy, target = seen.basis is Basis.CREDITS, tenant.target
    # Until there is that much to go by, it is a plain mean of what there is.
    tenant = replace(tenant, watched_for=tenant.watched_for + seen.seconds)
    horizon = min(SMOOTHING_SECONDS / (NOISY_WEIGHT if noisy else 1), tenant.watched_for)
    usage = smoothed(tenant.usage, seen.usage, seen.seconds, horizon)
    if target is None:
        return replace(tenant, usage=usage, wanted=min(usage * HEADROOM, 1.0))
    if counters is None:
        allowed, gate = target, tenant.gate
        pause = tenant.pause.updated(tuning.pause, target, seen.usage, seen.seconds, noisy=noisy)
        wanted = 1.0 if pause.duty(target) < 1 else min(usage * HEADROOM, 1.0)
    else:
        # The target lags when neighbours come and go, and the time that a gate stood open does not.
        allowed, pause = max(target, min(counters.open, presence.entitlement.most)), PauseLoop()
        gate = tenant.gate
        if tenant.watched_for > LAG_SECONDS + seen.seconds:  # Until then NVML shows ungated work.
            gate = gate.updated(tuning.gate, seen.usage, counters, seen.seconds, noisy=noisy)
        unhindered = _unhindered(gate.charge_for(counters), counters.held)
        wanted = smoothed(tenant.wanted, unhindered, seen.seconds, horizon=seen.seconds)
    trust = tenant.trust.updated(
        seen.credited - allowed,
        seen.seconds,
        seen.now,
        noisy=seen.basis is not Basis.ALONE,
        paused=counters is None,
    )
    if counters is not None and seen.now < trust.evades_gate_until:
        pause = PauseLoop.owing(tuning.pause, TOLERATED_EXCESS)
    return replace(tenant, usage=usage, wanted=wanted, gate=gate, pause=pause, trust=trust)


def _unhindered(work: float, held: float) -> float:
    """Its work, as a part of the time for which it was not held."""
    return work / max(1 - held, work) if work else min(held, 1.0)
