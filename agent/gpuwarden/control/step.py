"""One control step for one GPU: a sample in, a plan out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpuwarden.control.loops import GateLoop, PauseLoop
from gpuwarden.control.model import (
    Decision,
    Finding,
    Ledger,
    Mode,
    Plan,
    Presence,
    Sample,
    Spent,
    Tuning,
    Turn,
    Window,
)
from gpuwarden.control.pid import clamp
from gpuwarden.control.trust import Trust
from gpuwarden.control.turns import Claim, lay_out, unlocked_period
from gpuwarden.control.usage import Basis, Totals, estimate, smoothed

NEVER = -math.inf
STRANGER = ""  # stands for processes that were credited but belong to no tenant
STALE_AFTER = 1.5
ACTIVE_FOR = 2.0
HELD_FOR = 1.0
UNGATED_FOR = 30.0
REMEMBER_FOR = 60.0
LONGEST_WINDOW = 1.0  # A longer one follows an outage, and must not jolt the integrals.
LARGEST_LEDGER_RATE = 2.0
REPORT_HORIZON = 1.0
NOISY_REPORT_HORIZON = 5.0
CARD_IS_FULL = 0.85
FALLS_SHORT = 0.8
SPENDS_ALL = 0.95
NOTICEABLE_GAP = 0.05


@dataclass(frozen=True, slots=True)
class TenantState:
    target: float | None = None
    gate: GateLoop = GateLoop()
    pause: PauseLoop = PauseLoop()
    trust: Trust = Trust()
    ledger: Ledger | None = None
    usage: float | None = None
    charged: float = 0.0
    active_at: float = NEVER
    held_at: float = NEVER
    ungated_at: float = NEVER
    confined: bool = False


@dataclass(frozen=True, slots=True)
class State:
    tenants: Mapping[str, TenantState] = field(default_factory=dict)
    totals: Totals = Totals()
    sampled_at: float | None = None
    stranger_at: float = NEVER
    # With when each left. A tenant of short-lived processes must not start afresh with each.
    absent: Mapping[str, tuple[float, TenantState]] = field(default_factory=dict)


def step(state: State, sample: Sample, tuning: Tuning) -> tuple[State, Plan]:
    state = _take_attendance(state, sample, tuning)
    spent: dict[str, Spent] = {}
    if sample.window is not None:
        state, spent = _learn(state, sample, sample.window, tuning)
    state, plan = _plan(state, sample, tuning)
    return state, replace(plan, spent=spent)


def _take_attendance(state: State, sample: Sample, tuning: Tuning) -> State:
    now = sample.now
    known = {name: entry for name, entry in state.absent.items() if now - entry[0] < REMEMBER_FOR}
    known |= {name: (now, tenant) for name, tenant in state.tenants.items()}
    tenants = {}
    for name, presence in sample.tenants.items():
        left_at, tenant = known.pop(name, (now, TenantState()))
        if tenant.target is not None and now > left_at:
            rest = now - left_at
            tenant = replace(
                tenant,
                pause=tenant.pause.updated(tuning.pause, tenant.target, 0.0, rest, noisy=False),
                trust=tenant.trust.updated(-tenant.target, rest, now, noisy=False, paused=False),
            )
        tenants[name] = _retarget(tenant, presence.target)
    # The clock for missing samples starts when there is first someone to sample.
    sampled_at = state.sampled_at if state.tenants else now
    return replace(state, tenants=tenants, absent=known, sampled_at=sampled_at)


def _retarget(tenant: TenantState, target: float | None) -> TenantState:
    """The gate's trim is about the load, and carries over. A debt was against the old share."""
    if target == tenant.target:
        return tenant
    return replace(
        tenant,
        target=target,
        gate=tenant.gate.held(),
        pause=PauseLoop(idle=tenant.pause.idle),
        trust=replace(tenant.trust, excess=0.0),
    )


def _mode(tenant: TenantState, presence: Presence, now: float) -> Mode:
    if presence.target is None:
        return Mode.NONE
    # A process without the shim that merely holds a context does not cost the tenant its gate.
    ungated_work = presence.ungated and now - tenant.ungated_at < UNGATED_FOR
    if not presence.gated or ungated_work or now < tenant.trust.evades_gate_until:
        return Mode.PAUSE
    return Mode.GATE


def _ledger_rates(before: Ledger | None, after: Ledger | None, seconds: float) -> Ledger:
    if before is None or after is None:
        return Ledger()

    def rate(old: float, new: float) -> float:
        return clamp((new - old) / seconds, 0.0, LARGEST_LEDGER_RATE)

    return Ledger(
        rate(before.dense, after.dense),
        rate(before.sparse, after.sparse),
        rate(before.held, after.held),
        rate(before.peer_wait, after.peer_wait),
    )


def _credit(sample: Sample, window: Window) -> dict[str, float]:
    owners = {pid: name for name, p in sample.tenants.items() for pid in p.gated | p.ungated}
    credited: dict[str, float] = {}
    for pid, busy in window.busy.items():
        if busy > 0:
            owner = owners.get(pid, STRANGER)
            credited[owner] = credited.get(owner, 0.0) + busy
    return credited


def _learn(
    state: State, sample: Sample, window: Window, tuning: Tuning
) -> tuple[State, dict[str, Spent]]:
    now, seconds = sample.now, min(window.seconds, LONGEST_WINDOW)
    credited = _credit(sample, window)
    noted, ledgers = {}, {}
    for name, presence in sample.tenants.items():
        tenant = state.tenants[name]
        rates = _ledger_rates(tenant.ledger, presence.ledger, window.seconds)
        ungated_work = any(window.busy.get(pid) for pid in presence.ungated)
        noted[name] = tenant = replace(
            tenant,
            ledger=presence.ledger,
            charged=smoothed(tenant.charged, rates.charged, seconds, REPORT_HORIZON / 2),
            active_at=now if name in credited or rates.charged else tenant.active_at,
            held_at=now if rates.held else tenant.held_at,
            ungated_at=now if ungated_work else tenant.ungated_at,
        )
        if _mode(tenant, presence, now) is Mode.GATE:
            ledgers[name] = rates

    stranger_at = now if STRANGER in credited else state.stranger_at
    last_active = {STRANGER: stranger_at} | {name: t.active_at for name, t in noted.items()}
    active = frozenset(name for name, at in last_active.items() if now - at < ACTIVE_FOR)
    totals = state.totals.updated(sum(credited.values()), ledgers, seconds)
    basis, usage = estimate(credited, ledgers, active, totals)
    tenants = {
        name: _steer(
            tenant,
            sample.tenants[name],
            _Evidence(now, seconds, basis, usage.get(name, 0.0), credited.get(name, 0.0)),
            ledgers.get(name),
            tuning,
        )
        for name, tenant in noted.items()
    }
    # NVML's windows are in wall-clock time, which can jump.
    passed = math.inf if state.sampled_at is None else now - state.sampled_at + LONGEST_WINDOW
    billed = min(window.seconds, passed)
    spent = {
        name: Spent(usage.get(name, 0.0) * billed, _held(tenant, ledgers.get(name)) * billed)
        for name, tenant in noted.items()
    }
    return State(tenants, totals, now, stranger_at, state.absent), spent


def _held(tenant: TenantState, ledger: Ledger | None) -> float:
    """The part of the window. A ledger adds up its threads' waits, so it can show more than all."""
    if ledger is not None:
        return min(ledger.held, 1.0)
    return 0.0 if tenant.target is None else 1 - tenant.pause.duty(tenant.target)


@dataclass(frozen=True, slots=True)
class _Evidence:
    now: float
    seconds: float
    basis: Basis
    usage: float
    credited: float


def _steer(
    tenant: TenantState, presence: Presence, seen: _Evidence, ledger: Ledger | None, tuning: Tuning
) -> TenantState:
    """`ledger` is given exactly when the tenant is on the gate."""
    noisy, target = seen.basis is Basis.CREDITS, presence.target
    horizon = NOISY_REPORT_HORIZON if noisy else REPORT_HORIZON
    usage = smoothed(tenant.usage, seen.usage, seen.seconds, horizon)
    if target is None:
        return replace(tenant, usage=usage)
    over = seen.credited - target
    if ledger is None:
        gate = tenant.gate.held()
        pause = tenant.pause.updated(tuning.pause, target, seen.usage, seen.seconds, noisy=noisy)
    else:
        peer_wait = ledger.peer_wait if presence.on_several_gpus else 0.0
        over -= peer_wait
        pause = PauseLoop()
        gate = tenant.gate.updated(
            tuning.gate,
            target,
            max(seen.usage - peer_wait, 0.0),
            ledger,
            seen.seconds,
            noisy=noisy,
            confined=tenant.confined,
        )
    trust = tenant.trust.updated(
        over, seen.seconds, seen.now, noisy=seen.basis is not Basis.ALONE, paused=ledger is None
    )
    return replace(tenant, usage=usage, gate=gate, pause=pause, trust=trust)


def _decide(
    tenant: TenantState, presence: Presence, now: float, card_busy: float | None
) -> Decision:
    mode, target = _mode(tenant, presence, now), presence.target
    blind = card_busy is None
    usage = None if blind else tenant.usage
    if target is None:
        return Decision(mode, usage)
    if mode is Mode.GATE:
        duty, throttled = 1.0, now - tenant.held_at < HELD_FOR
        wants_more = tenant.confined or tenant.charged > FALLS_SHORT * target
    else:
        duty = tenant.pause.blind_duty(target) if blind else tenant.pause.duty(target)
        throttled = duty < 1
        wants_more = not tenant.pause.idle
    card_is_full = card_busy is not None and card_busy > CARD_IS_FULL
    # A gated tenant that spends all of its credit is known to want it, so a smaller gap counts.
    insists = mode is Mode.GATE and tenant.charged > SPENDS_ALL * target
    enough = max(FALLS_SHORT * target, target - NOTICEABLE_GAP if insists else 0)
    falls_short = usage is not None and usage < enough
    evades_gate = now < tenant.trust.evades_gate_until
    findings = {
        Finding.NO_SHIM: mode is Mode.PAUSE and bool(presence.ungated),
        Finding.EVADES_GATE: evades_gate,
        Finding.EVADES_SIGNALS: mode is Mode.PAUSE and now < tenant.trust.evades_signals_until,
        Finding.BUSY_WHILE_STOPPED: mode is Mode.PAUSE and tenant.pause.reprieve > 0,
        Finding.CROWDED_OUT: wants_more and falls_short and card_is_full,
        Finding.NO_SAMPLES: blind,
    }
    found = frozenset(finding for finding, holds in findings.items() if holds)
    pid = tenant.gate.pid if mode is Mode.GATE else tenant.pause.pid
    terms = (pid.proportional, pid.integral, pid.derivative)
    return Decision(mode, usage, tenant.gate.rate(target), duty, Turn(), throttled, found, terms)


def _claim(tenant: TenantState, decision: Decision, target: float) -> Claim:
    if decision.mode is Mode.PAUSE:
        return Claim(target, target + tenant.pause.pid.integral, charged=0.0)
    return Claim(target, tenant.gate.rate(target), tenant.charged)


def _plan(state: State, sample: Sample, tuning: Tuning) -> tuple[State, Plan]:
    stale = state.sampled_at is None or sample.now - state.sampled_at > STALE_AFTER
    busy = None if stale else state.totals.busy
    tenants = dict(state.tenants)
    decisions, claims = {}, {}
    for name, presence in sample.tenants.items():
        decisions[name] = _decide(tenants[name], presence, sample.now, busy)
        if decisions[name].throttled and presence.target is not None:
            claims[name] = _claim(tenants[name], decisions[name], presence.target)
    for name, turn in lay_out(claims).items():
        decisions[name] = replace(decisions[name], turn=turn)
    for name, decision in decisions.items():
        if tenants[name].confined != decision.turn.strict:
            tenants[name] = replace(tenants[name], confined=decision.turn.strict)
    # Short periods are smooth, and cost nothing unless they switch contexts or send signals.
    solo = len(claims) <= 1 and all(decisions[name].mode is Mode.GATE for name in claims)
    period = unlocked_period(tuning.solo_period if solo else tuning.period)
    return replace(state, tenants=tenants), Plan(period, busy, decisions)
