"""Which experiments a run consists of, in what order, and which workers each one needs."""

import signal
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gpuwarden.bench import agent_cases, share_cases
from gpuwarden.bench.rig import GRAPH_LOADS, Options, Rig, Role
from gpuwarden.bench.verdicts import Row

# In running order: settle needs tenants that have never run, and crash leaves no agent.
CASES = (
    "settle",
    "gate",
    "pause",
    "pair",
    "tiny",
    "unlimited",
    "serve",
    "overrun",
    "peer",
    "footprint",
    "crash",
)


class Experiment(NamedTuple):
    """The unit of failure: an error in one loses no other."""

    case: str
    subject: str
    measure: Callable[[Rig], Iterator[Row]]
    roles: list[Role]


def plan(options: Options) -> list[Experiment]:
    experiments = []

    def add(case: str, subject: str, measure: Callable[[Rig], Iterator[Row]], *roles: Role) -> None:
        if case in options.cases:
            experiments.append(Experiment(case, subject, measure, list(roles)))

    for load in options.loads:
        plain, gated, paused = Role(load, "plain"), Role(load, "gate"), Role(load, "pause")
        add("settle", load, partial(share_cases.settle, load=load), plain, gated)
        add("gate", load, partial(share_cases.gate, load=load), plain, gated)
        add("pause", load, partial(share_cases.pause, load=load), plain, paused)
        add("peer", load, partial(share_cases.peer, load=load), plain)
    add("pair", "train and deep", share_cases.pair, *compared("train"), *compared("deep"))
    add("tiny", "tiny", share_cases.tiny, *compared("tiny"))
    unlimited = Role("train", "unlimited")
    add("unlimited", "train", share_cases.unlimited, Role("train", "plain"), unlimited)
    add("serve", "serve", share_cases.serve, *compared("serve"))
    add("overrun", "allocator", agent_cases.overrun, *compared("train"))
    held = Role("graph", "gate"), Role("graph", "pause")
    for role in held:
        add("footprint", role.path, partial(agent_cases.footprint, role=role), role)
    for blow in (signal.SIGSTOP, signal.SIGKILL):
        add("crash", blow.name, partial(agent_cases.crash, blow=blow), *held)
    return sorted(experiments, key=lambda experiment: CASES.index(experiment.case))


def compared(load: str) -> tuple[Role, Role]:
    return Role(load, "plain"), Role(load, "gate")


def roles_to_start(experiments: list[Experiment]) -> set[Role]:
    roles = {role for experiment in experiments for role in experiment.roles}
    if any(role.load in GRAPH_LOADS for role in roles):
        roles.add(Role("graph", "plain"))  # It sizes the graph for the others.
    return roles
