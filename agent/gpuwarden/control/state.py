"""What the control step remembers of one GPU and its tenants."""

import math
from collections.abc import Mapping
from dataclasses import field

from gpuwarden.control.loops import GateLoop, PauseLoop, longest_silence
from gpuwarden.control.pid import clamp
from gpuwarden.control.sampler_phase import SAMPLER_PERIOD
from gpuwarden.control.shortfall import Shortfall
from gpuwarden.control.trust import Trust
from gpuwarden.control.turn_usage import TurnUsage
from gpuwarden.control.usage import Basis, CreditScale, DenseScale, DeviceMeans
from gpuwarden.model.entitlement import Entitlement, Group
from gpuwarden.model.plan import Mode
from gpuwarden.model.record import record
from gpuwarden.model.sample import Counters, Presence, Sample

NEVER = -math.inf
# Several samples. For that long a tenant counts as active or held, and NVML as answering.
LATELY = 1.5
# How long a fault or a debt is remembered, so that a tenant does not flap between gate and pause.
REMEMBER_FOR = 60.0


@record
class TenantState:
    entitlement: Entitlement = Entitlement()
    target: float | None = None  # None if it takes no part
    wanted: float = 0.0  # what it would lately have used, with nothing in its way
    gate: GateLoop = GateLoop()
    pause: PauseLoop = PauseLoop()
    trust: Trust = Trust()
    shortfall: Shortfall = Shortfall()
    group_shortfall: Shortfall = Shortfall()  # of all its owner's tenants together
    counters: Counters | None = None
    usage: float | None = None
    overbilled: float = 0.0  # GPU-seconds, from negative remainders
    watched_for: float = 0.0  # since its target last jumped
    active_at: float = NEVER
    held_at: float = NEVER
    yielded_at: float = NEVER
    ungated_at: float = NEVER
    unfenced_at: float = NEVER


@record
class State:
    tenants: Mapping[str, TenantState] = field(default_factory=dict)
    device_means: DeviceMeans = DeviceMeans()
    credit_scale: CreditScale = CreditScale()
    dense_scale: DenseScale = DenseScale()
    turn_usage: TurnUsage = TurnUsage()
    sampled_at: float | None = None
    stranger_at: float = NEVER
    is_scheduled: bool = False
    people: frozenset[int] = frozenset()  # the uids of the groups that have lately been here
    budgets: Mapping[Group, float] = field(default_factory=dict)  # of those that want more
    basis: Basis = Basis.ALONE
    # With when each left. A tenant of short-lived processes must not start afresh with each.
    absent: Mapping[str, tuple[float, TenantState]] = field(default_factory=dict)


def slowness(sample: Sample) -> float:
    """How many times longer this card takes to give a sample than the loops were tuned for."""
    return max((sample.sampler_period or 0.0) / SAMPLER_PERIOD, 1.0)


def is_recent(when: float, sample: Sample) -> bool:
    """Each sample names one tenant, so it is their number that tells."""
    return sample.now - when < LATELY * slowness(sample)


def is_at_work(tenant: TenantState, mode: Mode, sample: Sample) -> bool:
    """Beside others, a paused one with a small share can go long with no sample to its name."""
    if mode is Mode.PAUSE and tenant.target and not tenant.pause.idle:
        silence = longest_silence(tenant.target, fills_turns=tenant.pause.fills_turns)
        return sample.now - tenant.active_at < max(silence, LATELY) * slowness(sample)
    return is_recent(tenant.active_at, sample)


def gate_holds(tenant: TenantState, presence: Presence, now: float) -> bool:
    # A process without the shim that merely holds a context does not cost the tenant its gate.
    leaked_at = max(tenant.ungated_at if presence.ungated else NEVER, tenant.unfenced_at)
    is_trusted = now >= tenant.trust.evades_gate_until
    return bool(presence.gated) and now - leaked_at >= REMEMBER_FOR and is_trusted


def mode_of(tenant: TenantState, presence: Presence, now: float) -> Mode:
    if tenant.target is None:
        return Mode.NONE
    if gate_holds(tenant, presence, now):
        return Mode.GATE
    entitlement = presence.entitlement
    return Mode.PAUSE if entitlement.has_limits or entitlement.group else Mode.NONE


def counter_rates(before: Counters | None, after: Counters | None, seconds: float) -> Counters:
    if before is None or after is None:
        return Counters()

    def rate(old: float, new: float) -> float:
        return clamp((new - old) / seconds, 0.0, 2.0)  # The two were not read at quite one time.

    return Counters(
        rate(before.dense, after.dense),
        rate(before.sparse, after.sparse),
        rate(before.held, after.held),
        rate(before.yielded, after.yielded),
        rate(before.open, after.open),
        rate(before.unfenced, after.unfenced),
        rate(before.running, after.running),
    )
