"""What `gpuwarden bench` does, from its arguments to its exit code."""

import importlib.util
import time
from contextlib import suppress
from pathlib import Path

from gpuwarden.bench.acceptance.interrupts import Interrupts
from gpuwarden.bench.acceptance.machine import describe_site
from gpuwarden.bench.acceptance.report.terminal import print_summary
from gpuwarden.bench.acceptance.results import Results
from gpuwarden.bench.acceptance.runner import Runner
from gpuwarden.bench.acceptance.site import open_site
from gpuwarden.bench.acceptance.spec import TORCH_LOADS, Suite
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


def benchmark(suite: Suite, folder: Path, gpu: int, *, simulate: bool, allow_busy: bool) -> int:
    check_loads(suite, simulate)
    interrupts = Interrupts()
    with interrupts.caught():
        with open_site(gpu, suite.mig_gpu, simulate=simulate, allow_busy=allow_busy) as site:
            results = Results(folder, describe_site(site, suite))
            results.logs.mkdir(parents=True)
            with suppress(KeyboardInterrupt):
                Runner(site, results, interrupts).run()
        results.metadata.state = "interrupted" if interrupts.received else "finished"
        results.write_metadata()
        code = report(results)
    return 128 + interrupts.received if interrupts.received else code


def report(results: Results) -> int:
    summary = results.write_report()
    print_summary(results.metadata, summary, results.folder / "report.html")
    return 0 if summary.passed else 1
