"""One control step for one GPU: a sample in, a plan out."""

from gpuwarden.control.learning import learn, window_of
from gpuwarden.control.planning import make_plan
from gpuwarden.control.state import REMEMBER_FOR, State, TenantState
from gpuwarden.control.targets import set_targets
from gpuwarden.control.tuning import Tuning
from gpuwarden.model.plan import Plan, Spent
from gpuwarden.model.record import replace
from gpuwarden.model.sample import Sample


def step(state: State, sample: Sample, tuning: Tuning) -> tuple[State, Plan]:
    state = set_targets(_take_attendance(state, sample, tuning), sample)
    spent: dict[str, Spent] = {}
    if window := window_of(state, sample):
        state, spent = learn(state, sample, window, tuning)
    return state, make_plan(state, sample, spent)


def _take_attendance(state: State, sample: Sample, tuning: Tuning) -> State:
    now = sample.now
    known = {name: entry for name, entry in state.absent.items() if now - entry[0] < REMEMBER_FOR}
    known |= {name: (now, tenant) for name, tenant in state.tenants.items()}
    tenants = {}
    for name in sample.tenants:
        left_at, tenant = known.pop(name) if name in known else (now, TenantState())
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
