"""The part of a step that decides how each tenant is held, and what there is to say of it."""

from collections import Counter
from collections.abc import Mapping

from gpuwarden.control import mps
from gpuwarden.control.allocator import FLOOR
from gpuwarden.control.pid import clamp
from gpuwarden.control.sampler_phase import SAMPLER_PERIOD, unlocked_period
from gpuwarden.control.state import (
    LATELY,
    REMEMBER_FOR,
    State,
    TenantState,
    is_at_work,
    is_recent,
    mode_of,
)
from gpuwarden.control.trust import MARGIN
from gpuwarden.control.turns import rest_after, room_for, turn_of
from gpuwarden.model.entitlement import Entitlement, Group, Priority
from gpuwarden.model.plan import Decision, Finding, Mode, Pause, Plan, Spent
from gpuwarden.model.record import replace
from gpuwarden.model.sample import Presence, Sample

# Stops come this far apart. A shorter period costs signals, and a longer one shows as stalls.
PAUSE_PERIOD = 0.09
# A person's many jobs have small targets, and each stop leaves a queue to drain into a neighbour's
# turn. So they get turns of this many seconds, as their gated siblings do, within a longest period.
MEMBERS_TURN, MEMBERS_PERIOD = 0.03, 0.3
# As multiples of a target. A load that needs more leaves gaps, which others may as well fill.
SHORTEST_TURN, LONGEST_TURN = 0.1, 2.0


def make_plan(state: State, sample: Sample, spent: Mapping[str, Spent]) -> Plan:
    is_sampled = state.sampled_at is not None and is_recent(state.sampled_at, sample)
    busy, unsampled = state.device_means.busy if is_sampled else None, mps.unsampled(sample)
    modes = {n: mode_of(state.tenants[n], each, sample.now) for n, each in sample.tenants.items()}
    active = {n: t for n, t in state.tenants.items() if is_at_work(t, modes[n], sample)}
    # The highest priority that is at work, among tenants with a gate and among those without.
    highest: Counter[tuple[Group | None, Mode]] = Counter()
    for name, tenant in active.items():
        for level, rank in _ranks(tenant.entitlement):
            highest[level, modes[name]] = max(highest[level, modes[name]], rank)
    sizes = Counter(presence.entitlement.group for presence in sample.tenants.values())
    outsiders = any(modes[n] is Mode.NONE and (t.usage or 0) > MARGIN for n, t in active.items())
    room = room_for((tenant, modes[name]) for name, tenant in active.items())
    with_gate = {t.entitlement.group for n, t in active.items() if modes[n] is Mode.GATE} - {None}
    decisions = {}
    for name, presence in sample.tenants.items():
        tenant, mode = state.tenants[name], modes[name]
        blind = busy is None or (name in unsampled and mode is not Mode.GATE)
        findings = _faults(tenant, presence, mode, sample.now)
        if mode is not Mode.NONE:
            unheard = any(
                max(highest[level, Mode.PAUSE], highest[level, Mode.GATE] * (mode is Mode.PAUSE))
                > rank
                for level, rank in _ranks(presence.entitlement)
            )
            is_high = presence.entitlement.top.priority is Priority.HIGH
            short_until = max(tenant.shortfall.until, tenant.group_shortfall.until)
            findings |= {
                Finding.CROWDED_OUT: not blind and sample.now < short_until,
                Finding.NO_SAMPLES: blind,
                Finding.OWN_ACCOUNTING: name in unsampled and not blind,
                Finding.GIVES_WAY: is_recent(tenant.yielded_at, sample),
                Finding.CANNOT_GIVE_WAY: unheard,
                Finding.PRIORITY_UNMET: is_high and outsiders and name in active,
            }
        found = frozenset(finding for finding, holds in findings.items() if holds)
        decisions[name] = _decide(tenant, mode, found, sample, room, blind=blind)
        if presence.entitlement.group in with_gate:
            decisions[name] = _at_siblings_cost(decisions[name])
        if group := presence.entitlement.group:
            budget = state.budgets.get(group) if _wants_more(tenant, decisions[name]) else None
            decisions[name] = replace(decisions[name], group_size=sizes[group], budget=budget)
    return Plan(state.is_scheduled, busy, decisions, spent, state.people)


def _at_siblings_cost(decision: Decision) -> Decision:
    """A paused tenant that is seldom sampled has a noisy duty, which other people must not feel.

    So its turn is as long as its run, and its owner's gated tenants give or take the difference.
    """
    pause, target = decision.pause, decision.target
    if not (pause and target and pause.duty < 1):
        return decision
    turn = clamp(pause.duty, SHORTEST_TURN * target, LONGEST_TURN * target)
    return replace(decision, pause=replace(pause, turn=turn))


def _ranks(entitlement: Entitlement) -> list[tuple[Group | None, int]]:
    """Its priority at the top, and among its owner's tenants."""
    top = None, entitlement.top.priority.rank
    return [top, (entitlement.group, entitlement.priority.rank)] if entitlement.group else [top]


def _wants_more(tenant: TenantState, decision: Decision) -> bool:
    """Whether it is held short of what its own limits allow."""
    return decision.throttled and (decision.target or 0) < tenant.entitlement.most - FLOOR


def _faults(tenant: TenantState, presence: Presence, mode: Mode, now: float) -> dict[Finding, bool]:
    is_paused = mode is Mode.PAUSE
    return {
        Finding.NO_SHIM: is_paused and bool(presence.ungated),
        Finding.NO_FENCES: now - tenant.unfenced_at < REMEMBER_FOR,
        Finding.EVADES_GATE: now < tenant.trust.evades_gate_until,
        Finding.EVADES_SIGNALS: is_paused and now < tenant.trust.evades_signals_until,
        Finding.BUSY_WHILE_STOPPED: is_paused and tenant.pause.reprieve > 0,
        Finding.ENDLESS_KERNEL: presence.is_stuck,
    }


def _decide(
    tenant: TenantState,
    mode: Mode,
    findings: frozenset[Finding],
    sample: Sample,
    room: float,
    *,
    blind: bool,
) -> Decision:
    usage, target = None if blind else tenant.usage, tenant.target
    if target is None or mode is Mode.NONE:
        return Decision(mode, usage, findings=findings)
    if mode is Mode.GATE:
        pid, pause, throttled = tenant.gate.dense, None, is_recent(tenant.held_at, sample)
    else:
        pid, pause = tenant.pause.pid, _pause(tenant, target, sample, room, blind=blind)
        throttled = pause.duty < 1
    pid_terms = (pid.proportional, pid.integral, pid.derivative)
    return Decision(mode, usage, target, throttled, findings, pid_terms, tenant.gate.scales, pause)


def _pause(
    tenant: TenantState, target: float, sample: Sample, room: float, *, blind: bool
) -> Pause:
    duty = tenant.pause.blind_duty(target) if blind else tenant.pause.duty(target)
    usual = PAUSE_PERIOD
    if tenant.entitlement.group:
        usual = clamp(MEMBERS_TURN / target, PAUSE_PERIOD, MEMBERS_PERIOD)
    wanted = min(sample.turn_seconds / target, 1.0) if sample.turn_seconds else usual
    period = unlocked_period(wanted, sample.sampler_period or SAMPLER_PERIOD)
    # The scheduler takes it to want every turn, so one that runs freely is given only what it uses.
    most = 1.0 if duty < 1 else 0.0 if tenant.pause.idle else tenant.wanted
    if not duty and tenant.pause.silent_for > LATELY:  # It repays a debt, and its queue is empty.
        most = 0.0
    turn, rest = turn_of(duty, target), rest_after(duty, target, room)
    return Pause(duty, period, min(most, tenant.entitlement.most), turn, rest)
