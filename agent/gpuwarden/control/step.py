"""One control step for one GPU: a sample in, a plan out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpuwarden.control import mps
from gpuwarden.control.demand import INSATIABLE, Demand, seen_by_shim, seen_from_outside
from gpuwarden.control.grants import Applicant, Grant, grant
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
from gpuwarden.control.terms import Priority, Terms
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
SHORTEST_PERIOD, LONGEST_PERIOD = 0.005, 0.8
SHORTEST_LOOK = 0.1  # at the ledgers; a shorter one says little of demand
JUMP = 0.1  # in a target, after which the last window is no guide to the trim


@dataclass(frozen=True, slots=True)
class TenantState:
    terms: Terms = Terms()
    grant: Grant = Grant()
    demand: Demand = Demand()
    demand_ledger: Ledger | None = None  # read at every tick, whether or not NVML has a sample
    gate: GateLoop = GateLoop()
    pause: PauseLoop = PauseLoop()
    trust: Trust = Trust()
    ledger: Ledger | None = None
    usage: float | None = None
    charged: float = 0.0
    active_at: float = NEVER
    held_at: float = NEVER
    yielded_at: float = NEVER
    ungated_at: float = NEVER
    confined: bool = False

    @property
    def target(self) -> float | None:
        return self.grant.target


@dataclass(frozen=True, slots=True)
class State:
    tenants: Mapping[str, TenantState] = field(default_factory=dict)
    totals: Totals = Totals()
    sampled_at: float | None = None
    stranger_at: float = NEVER
    looked_at: float = NEVER
    basis: Basis = Basis.ALONE
    # With when each left. A tenant of short-lived processes must not start afresh with each.
    absent: Mapping[str, tuple[float, TenantState]] = field(default_factory=dict)


def step(state: State, sample: Sample, tuning: Tuning) -> tuple[State, Plan]:
    state = _set_targets(_gauge_demand(_take_attendance(state, sample, tuning), sample), sample)
    spent: dict[str, Spent] = {}
    if window := _window(state, sample):
        state, spent = _learn(state, sample, window, tuning)
    state, plan = _plan(state, sample, tuning)
    return state, replace(plan, spent=spent)


def _take_attendance(state: State, sample: Sample, tuning: Tuning) -> State:
    now = sample.now
    known = {name: entry for name, entry in state.absent.items() if now - entry[0] < REMEMBER_FOR}
    known |= {name: (now, tenant) for name, tenant in state.tenants.items()}
    tenants = {}
    for name in sample.tenants:
        left_at, tenant = known.pop(name, (now, TenantState()))
        if tenant.target is not None and now > left_at:
            rest = now - left_at
            tenant = replace(
                tenant,
                pause=tenant.pause.updated(tuning.pause, tenant.target, 0.0, rest, noisy=False),
                trust=tenant.trust.updated(-tenant.target, rest, now, noisy=False, paused=False),
            )
        tenants[name] = tenant
    # The clock for missing samples starts when there is first someone to sample.
    sampled_at = state.sampled_at if state.tenants else now
    return replace(state, tenants=tenants, absent=known, sampled_at=sampled_at)


def _gauge_demand(state: State, sample: Sample) -> State:
    now, seconds = sample.now, sample.now - state.looked_at
    if seconds < SHORTEST_LOOK:
        return state
    tenants, unsampled = {}, mps.unsampled(sample)
    for name, presence in sample.tenants.items():
        tenant = state.tenants[name]
        usage = (tenant.usage or 0.0) if now - tenant.active_at < ACTIVE_FOR else 0.0
        mode = _mode(tenant, presence, now)
        if mode is Mode.GATE:
            rates = _ledger_rates(tenant.demand_ledger, presence.ledger, seconds)
            seen = seen_by_shim(rates, state.totals.sparse_density)
            if state.basis is Basis.CREDITS:  # Its ledger may be hiding something.
                seen = max(seen, min(usage, INSATIABLE / 2))
        else:
            paused = tenant.target is not None and tenant.pause.duty(tenant.target) < 1
            seen = seen_from_outside(usage, throttled=paused or name in unsampled)
        demand = tenant.demand.updated(seen, seconds)
        tenants[name] = replace(tenant, demand=demand, demand_ledger=presence.ledger)
    return replace(state, tenants=tenants, looked_at=now)


def _set_targets(state: State, sample: Sample) -> State:
    applicants = {
        name: Applicant(
            presence.terms,
            state.tenants[name].demand.level,
            _gate_holds(state.tenants[name], presence, sample.now),
        )
        for name, presence in sample.tenants.items()
    }
    grants = grant(applicants)
    tenants = {
        name: _retarget(tenant, applicants[name].terms, grants.get(name, Grant()))
        for name, tenant in state.tenants.items()
    }
    return replace(state, tenants=tenants)


def _retarget(tenant: TenantState, terms: Terms, granted: Grant) -> TenantState:
    """The gate's trim is about the load, and carries over. A debt was against the old share."""
    if (terms, granted) == (tenant.terms, tenant.grant):
        return tenant
    old, new = tenant.target, granted.target
    if terms.share != tenant.terms.share or (old is None) != (new is None):
        pause, trust = PauseLoop(idle=tenant.pause.idle), replace(tenant.trust, excess=0.0)
        tenant = replace(tenant, gate=tenant.gate.held(), pause=pause, trust=trust)
    elif old and new and abs(new / old - 1) > JUMP:
        tenant = replace(tenant, gate=tenant.gate.held())
    return replace(tenant, terms=terms, grant=granted)


def _gate_holds(tenant: TenantState, presence: Presence, now: float) -> bool:
    # A process without the shim that merely holds a context does not cost the tenant its gate.
    ungated_work = presence.ungated and now - tenant.ungated_at < UNGATED_FOR
    return bool(presence.gated) and not ungated_work and now >= tenant.trust.evades_gate_until


def _mode(tenant: TenantState, presence: Presence, now: float) -> Mode:
    if tenant.target is None:
        return Mode.NONE
    if _gate_holds(tenant, presence, now):
        return Mode.GATE
    return Mode.PAUSE if presence.terms.has_limits else Mode.NONE


def _window(state: State, sample: Sample) -> Window | None:
    if sample.window is not None:
        return mps.without_server(sample, sample.window)
    # A driver may give no samples at all while only MPS clients are at work.
    silence = 0.0 if state.sampled_at is None else sample.now - state.sampled_at
    return Window(silence, {}) if mps.unsampled(sample) and silence > STALE_AFTER / 3 else None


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
        rate(before.queued, after.queued),
        rate(before.yielded, after.yielded),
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
    all_rates = {
        name: _ledger_rates(state.tenants[name].ledger, presence.ledger, window.seconds)
        for name, presence in sample.tenants.items()
    }
    credited = _credit(sample, window) | mps.own_accounts(sample, all_rates)
    noted, ledgers = {}, {}
    for name, presence in sample.tenants.items():
        tenant, rates = state.tenants[name], all_rates[name]
        ungated_work = any(window.busy.get(pid) for pid in presence.ungated)
        noted[name] = tenant = replace(
            tenant,
            ledger=presence.ledger,
            charged=smoothed(tenant.charged, rates.charged, seconds, REPORT_HORIZON / 2),
            active_at=now if name in credited or rates.charged else tenant.active_at,
            held_at=now if rates.held else tenant.held_at,
            yielded_at=now if rates.yielded else tenant.yielded_at,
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
    state = replace(state, tenants=tenants, totals=totals, basis=basis)
    return replace(state, sampled_at=now, stranger_at=stranger_at), spent


def _held(tenant: TenantState, ledger: Ledger | None) -> float:
    """The part of the window. A ledger adds up its threads' waits, so it can show more than all."""
    if ledger is not None:
        return min(ledger.held + ledger.yielded, 1.0)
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
    noisy, target = seen.basis is Basis.CREDITS, tenant.target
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
    tenant: TenantState, presence: Presence, now: float, card_busy: float | None, *, unsampled: bool
) -> Decision:
    mode, target = _mode(tenant, presence, now), tenant.target
    blind = card_busy is None or (unsampled and mode is not Mode.GATE)
    usage = None if blind else tenant.usage
    if target is None or mode is Mode.NONE:
        return Decision(mode, usage)
    # Under `elastic` the target moves, and only the share is a promise.
    share = min(presence.terms.share or 0.0, presence.terms.ceiling or 1.0)
    if mode is Mode.GATE:
        duty, throttled = 1.0, tenant.grant.hungry or now - tenant.held_at < HELD_FOR
        wants_more = tenant.confined or tenant.charged > FALLS_SHORT * target
    else:
        duty = tenant.pause.blind_duty(target) if blind else tenant.pause.duty(target)
        throttled = duty < 1
        wants_more = not tenant.pause.idle
    card_is_full = card_busy is not None and card_busy > CARD_IS_FULL
    # A gated tenant that spends all of its credit is known to want it, so a smaller gap counts.
    insists = mode is Mode.GATE and tenant.charged > SPENDS_ALL * target
    enough = max(FALLS_SHORT * share, share - NOTICEABLE_GAP if insists else 0)
    falls_short = usage is not None and usage < enough
    evades_gate = now < tenant.trust.evades_gate_until
    findings = {
        Finding.NO_SHIM: mode is Mode.PAUSE and bool(presence.ungated),
        Finding.EVADES_GATE: evades_gate,
        Finding.EVADES_SIGNALS: mode is Mode.PAUSE and now < tenant.trust.evades_signals_until,
        Finding.BUSY_WHILE_STOPPED: mode is Mode.PAUSE and tenant.pause.reprieve > 0,
        Finding.CROWDED_OUT: wants_more and falls_short and card_is_full,
        Finding.NO_SAMPLES: blind,
        Finding.OWN_ACCOUNTING: unsampled and not blind,
        Finding.GIVES_WAY: now - tenant.yielded_at < HELD_FOR,
        Finding.CANNOT_GIVE_WAY: tenant.grant.cannot_give_way,
    }
    found = frozenset(finding for finding, holds in findings.items() if holds)
    pid = tenant.gate.pid if mode is Mode.GATE else tenant.pause.pid
    terms = (pid.proportional, pid.integral, pid.derivative)
    rate, standing = tenant.gate.rate(target), tenant.grant.standing
    return Decision(mode, usage, rate, duty, Turn(), throttled, found, terms, target, standing)


def _claim(tenant: TenantState, decision: Decision, target: float) -> Claim:
    if decision.mode is Mode.PAUSE:
        return Claim(target, target + tenant.pause.pid.integral, charged=0.0)
    charged = max(tenant.charged, target * tenant.demand.level * tenant.grant.hungry)
    return Claim(target, tenant.gate.rate(target), charged, not decision.standing.posts)


def _turns(claims: Mapping[str, Claim], decisions: Mapping[str, Decision]) -> dict[str, Turn]:
    """Gates settle priority between themselves, so each class can have the whole period."""
    if any(decisions[name].mode is Mode.PAUSE for name in claims):
        return lay_out(claims)
    classes: dict[Priority, dict[str, Claim]] = {}
    for name, claim in claims.items():
        classes.setdefault(decisions[name].standing.priority, {})[name] = claim
    return {name: turn for peers in classes.values() for name, turn in lay_out(peers).items()}


def _period(claims: Mapping[str, Decision], sample: Sample, tuning: Tuning) -> float:
    # Short periods are smooth, and cost nothing unless they switch contexts or send signals.
    if len(claims) <= 1 and all(decision.mode is Mode.GATE for decision in claims.values()):
        return tuning.solo_period
    if sample.turn_seconds is None:
        return tuning.period
    return clamp(sample.turn_seconds * max(len(claims), 2), SHORTEST_PERIOD, LONGEST_PERIOD)


def _plan(state: State, sample: Sample, tuning: Tuning) -> tuple[State, Plan]:
    stale = state.sampled_at is None or sample.now - state.sampled_at > STALE_AFTER
    busy = None if stale else state.totals.busy
    tenants, unsampled = dict(state.tenants), mps.unsampled(sample)
    decisions, claims = {}, {}
    for name, presence in sample.tenants.items():
        decision = _decide(tenants[name], presence, sample.now, busy, unsampled=name in unsampled)
        decisions[name] = decision
        if decision.throttled and decision.target is not None:
            claims[name] = _claim(tenants[name], decision, decision.target)
    for name, turn in _turns(claims, decisions).items():
        rate = decisions[name].gate_rate
        if turn.strict and tenants[name].grant.hungry:  # An old trim must not leave its turn idle.
            rate = max(rate or 0.0, claims[name].share)
        decisions[name] = replace(decisions[name], turn=turn, gate_rate=rate)
    for name, decision in decisions.items():
        if tenants[name].confined != decision.turn.strict:
            tenants[name] = replace(tenants[name], confined=decision.turn.strict)
    period = _period({name: decisions[name] for name in claims}, sample, tuning)
    return replace(state, tenants=tenants), Plan(unlocked_period(period), busy, decisions)
