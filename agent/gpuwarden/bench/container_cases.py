"""Whether the gate holds a program that was started as a container's would be."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpuwarden.bench import verdicts
from gpuwarden.bench.processes import UnavailableError
from gpuwarden.bench.rig import FIRST_SHARE, START_TIMEOUT, Rig
from gpuwarden.bench.share_cases import SETTLE_SECONDS
from gpuwarden.bench.verdicts import Row
from gpuwarden.bench.workers import program


def contained(rig: Rig) -> Iterator[Row]:
    if os.geteuid() != 0:
        raise UnavailableError("only root can make the namespaces")
    alone = rig.rate_alone("train")
    command = program("contained", "gpuwarden.bench.programs.torch_loads", "train")
    worker = rig.spawn("train-contained", command, None)
    greeting = worker.expect("started", START_TIMEOUT)
    worker.ask("prepare", "ready", START_TIMEOUT)
    tenant = Path(worker.reports["contained"]["cgroup"]).name
    rig.agent.set_cores(tenant, FIRST_SHARE)
    window = rig.observe("contained", worker.go() + SETTLE_SECONDS, rig.options.seconds)
    row = verdicts.gate("train", FIRST_SHARE, rig.usage(worker, alone, window))
    checks = {
        "on the gate": rig.agent.is_gating(tenant),
        "pid 1, not root": greeting["pid"] == 1 and greeting["uid"] != 0,
        "no LD_PRELOAD": not greeting["preload"],
    }
    yield replace(row, case="contained", checks={**row.checks, **checks})
