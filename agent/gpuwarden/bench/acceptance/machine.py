"""The facts about the node and its software, for the metadata card."""

import os
import platform
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pynvml

from gpuwarden import __version__
from gpuwarden.bench.acceptance.records import Anomaly, Metadata
from gpuwarden.bench.acceptance.site import Site
from gpuwarden.bench.acceptance.spec import Suite
from gpuwarden.bench.agent import tuning_variables
from gpuwarden.bench.device import attempt


def processor() -> str:
    model = platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            model = found[1]
    return f"{model}, {len(os.sched_getaffinity(0))} usable cores"


def describe_site(site: Site, suite: Suite) -> Metadata:
    cuda = attempt(pynvml.nvmlSystemGetCudaDriverVersion)
    machine = {"Node": platform.node(), "Processor": processor(), **site.card.facts()}
    if site.mig_card is not site.card:
        machine["GPU of the mig path"] = site.mig_card.facts()["GPU"]
    busy = Anomaly(kind="interference", where="at the start", detail="the GPU was in use")
    return Metadata(
        simulated=site.simulated,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        machine=machine,
        software={
            "gpuwarden": __version__,
            **tuning_variables(),
            "Driver": site.card.driver,
            "Driver's CUDA": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "unknown",
            "Kernel": platform.release(),
            "Python": platform.python_version(),
        },
        suite=suite,
        anomalies=[busy] if site.was_busy else [],
    )
