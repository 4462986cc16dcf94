"""Which experiments a run consists of, in what order, and which workers each one needs."""

import signal
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gpuwarden.bench import (
    agent_cases,
    allocator_cases,
    container_cases,
    cost_cases,
    crowd_cases,
    elastic_cases,
    framework_cases,
    latency_cases,
    mps_cases,
    share_cases,
    slice_cases,
    telemetry_cases,
    weight_cases,
)
from gpuwarden.bench.launches import Launch
from gpuwarden.bench.rig import GRAPH_LOADS, SECOND_TRAIN, Options, Rig, Role
from gpuwarden.bench.verdicts import Row

# In running order. The memory cases need the card before the shared loads fill it, settle needs
# tenants that have never run, and crash leaves no agent. The worker of unlimited must have had no
# limit, and gets some afterwards. A fault under MPS can harm the card's other users, so it is late.
CASES = (
    "slice",
    "allocators",
    "frameworks",
    "cost",
    "settle",
    "gate",
    "pause",
    "pair",
    "telemetry",
    "contained",
    "tiny",
    "unlimited",
    "weights",
    "elastic",
    "serve",
    "priority",
    "crowd",
    "overrun",
    "peer",
    "mps",
    "footprint",
    "crash",
)

Measure = Callable[[Rig], Iterator[Row]]


class Experiment(NamedTuple):
    """The unit of failure: an error in one loses no other."""

    case: str
    subject: str
    measure: Measure
    roles: list[Role]
    launches: list[Launch]


def plan(options: Options) -> list[Experiment]:
    experiments = []

    def add(case: str, subject: str, measure: Measure, *workers: Role | Launch) -> None:
        if case in options.cases:
            roles = [each for each in workers if isinstance(each, Role)]
            launches = [each for each in workers if isinstance(each, Launch)]
            experiments.append(Experiment(case, subject, measure, roles, launches))

    for load in options.loads:
        plain, gated, paused = Role(load, "plain"), Role(load, "gate"), Role(load, "pause")
        add("settle", load, partial(share_cases.settle, load=load), plain, gated)
        add("gate", load, partial(share_cases.gate, load=load), plain, gated)
        add("pause", load, partial(share_cases.pause, load=load), plain, paused)
        add("peer", load, partial(share_cases.peer, load=load), plain)
    add("pair", "train and deep", share_cases.pair, *compared("train"), *compared("deep"))
    add("telemetry", "all", telemetry_cases.reported, *compared("train"), *compared("deep"))
    add("contained", "train", container_cases.contained, Role("train", "plain"))
    add("tiny", "tiny", share_cases.tiny, *compared("tiny"))
    train, serve = Role("train", "plain"), Role("serve", "plain")
    add("unlimited", "train", share_cases.unlimited, train, SECOND_TRAIN)
    add("weights", "1 and 2", weight_cases.weighted, *compared("train"), SECOND_TRAIN)
    add("weights", "unmanaged", weight_cases.unmanaged, train, SECOND_TRAIN)
    add("elastic", "idle neighbour", elastic_cases.borrows, *compared("train"), SECOND_TRAIN)
    for role, trials in ((SECOND_TRAIN, 3), (Role("graph", "gate"), 1)):
        wakes = partial(elastic_cases.wakes, role=role, trials=trials)
        add("elastic", f"{role.load} wakes", wakes, *compared("train"), role)
    # They share the latencies alone, which the first of them reports.
    if first := next((it for it in ("serve", "priority", "mps") if it in options.cases), None):
        add(first, "serve alone", partial(latency_cases.alone, case=first), serve)
    add("serve", "under a cap", latency_cases.capped, *compared("serve"))
    add("priority", "managed", latency_cases.managed, *compared("serve"), *compared("train"))
    add("mps", "gate", mps_cases.gated, train, serve)
    add("mps", "managed", mps_cases.managed, train, serve)
    for subject, top in (("unmanaged", False), ("stream priority", True)):
        add("priority", subject, partial(latency_cases.unmanaged, top=top), train, serve)
        add("mps", subject, partial(mps_cases.unmanaged, top=top), train, serve)
    add("mps", "the server", mps_cases.server_unharmed)
    add("crowd", "all", crowd_cases.crowd)
    add("overrun", "allocator", agent_cases.overrun, *compared("train"))
    for subject, measure in slice_cases.MEASURES.items():
        add("slice", subject, measure, slice_cases.TENANT)
    churners = [churner.launch for churner in allocator_cases.CHURNERS]
    add("allocators", "all", allocator_cases.churn_all, *churners)
    for probe in framework_cases.PROBES:
        measure = partial(framework_cases.run_probe, probe=probe)
        add("frameworks", probe.subject, measure, *probe.launches)
    # All results first: a share can be measured only once nobody is still preparing.
    for check in (framework_cases.same_results, framework_cases.held_to_share):
        for each in framework_cases.FRAMEWORKS:
            add("frameworks", each.subject, partial(check, framework=each), each.plain, each.tenant)
    for timing in cost_cases.TIMINGS:
        add("cost", timing.subject, partial(cost_cases.cost, timing=timing), timing.launch)
    held = Role("graph", "gate"), Role("graph", "pause")
    for role in held:
        add("footprint", role.path, partial(agent_cases.footprint, role=role), role)
    for blow in (signal.SIGSTOP, signal.SIGKILL):
        add("crash", blow.name, partial(agent_cases.crash, blow=blow), *held)
    return sorted(experiments, key=lambda experiment: CASES.index(experiment.case))


def compared(load: str) -> tuple[Role, Role]:
    return Role(load, "plain"), Role(load, "gate")


def launches_of(experiments: list[Experiment]) -> list[Launch]:
    return [launch for experiment in experiments for launch in experiment.launches]


def roles_to_start(experiments: list[Experiment]) -> set[Role]:
    roles = {role for experiment in experiments for role in experiment.roles}
    if any(role.load in GRAPH_LOADS for role in roles):
        roles.add(Role("graph", "plain"))  # It sizes the graph for the others.
    return roles
