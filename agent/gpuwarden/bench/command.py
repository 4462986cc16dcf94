"""What `gpuwarden bench` does, from its arguments to its exit code."""

import importlib.util
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gpuwarden.bench.experiment.spec import TORCH_LOADS, Suite
from gpuwarden.bench.harness.machine import describe_site
from gpuwarden.bench.harness.site import Site, open_site
from gpuwarden.bench.report.folder import Results
from gpuwarden.bench.report.terminal import print_summary
from gpuwarden.bench.results.records import Anomaly, Metadata
from gpuwarden.bench.running.interrupts import Interrupts
from gpuwarden.bench.running.runner import Runner
from gpuwarden.errors import BadInputError, UserError


def check_loads(suite: Suite, simulate: bool) -> None:
    loads = {tenant.load for experiment in suite.experiment for tenant in experiment.tenant}
    for load in sorted(loads.intersection(TORCH_LOADS)):
        if simulate:
            raise BadInputError(
                f"the load '{load}' needs PyTorch, which does not run on the simulator; "
                "use steady, graph or requests in its place"
            )
        for package in ("torch", "torchvision") if load == "train" else ("torch",):
            if importlib.util.find_spec(package) is None:
                raise UserError(f"the load '{load}' needs {package}; install it beside gpuwarden")


def new_folder(output: Path | None, name: str) -> Path:
    folder = output or Path("bench-results") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInputError(f"{folder} is not an empty folder; give --output a new one")
    return folder


def new_metadata(site: Site, suite: Suite) -> Metadata:
    machine, software = describe_site(site)
    busy = Anomaly(kind="interference", where="at the start", detail="the GPU was in use")
    return Metadata(
        simulated=site.simulated,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        machine=machine,
        software=software,
        suite=suite,
        anomalies=[busy] if site.was_busy else [],
    )


def benchmark(suite: Suite, folder: Path, gpu: int, *, simulate: bool, allow_busy: bool) -> int:
    check_loads(suite, simulate)
    interrupts = Interrupts()
    swaps = any(tenant.swap for each in suite.experiment for tenant in each.tenant)
    with interrupts.caught():
        with open_site(
            gpu, suite.mig_gpu, simulate=simulate, allow_busy=allow_busy, small=swaps
        ) as site:
            results = Results(folder, new_metadata(site, suite))
            results.logs.mkdir(parents=True)
            with suppress(KeyboardInterrupt):
                Runner(site, results, interrupts).run()
        results.metadata.state = "interrupted" if interrupts.received else "finished"
        results.write_metadata()
        code = report(results)
    return 128 + interrupts.received if interrupts.received else code


def report_again(folder: Path) -> int:
    return report(Results.read(folder))


def report(results: Results) -> int:
    summary = results.write_report()
    print_summary(summary, results.folder / "report.html")
    return 0 if summary.passed else 1
