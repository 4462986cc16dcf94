"""`gpuwarden demo`: a private agent, two tenants, and a limit that changes while they run."""

import json
import subprocess
import threading
import time
from dataclasses import dataclass, field
from itertools import pairwise

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from gpuwarden.cli.chart import chart
from gpuwarden.cli.demo_node import GPUWARDEN, DemoNode, demo_node
from gpuwarden.client import tenant_path
from gpuwarden.errors import UserError
from gpuwarden.sim import SimulatedGpu

REPORT_INTERVAL = 0.1
BAR_SECONDS = 0.3
# Each bar averages whole turns of the default period, or it would show the turns and not the share.
BAR_WINDOW = 0.9
SETTLE_SECONDS = 0.6
WARM_UP_SECONDS = SETTLE_SECONDS + BAR_WINDOW
LOWERED_CORES = 20
LOWERED_FROM, LOWERED_UNTIL = 0.4, 0.7  # as parts of the whole run


@dataclass
class Job:
    name: str
    cores: int
    colour: str
    process: subprocess.Popen[str]
    target: int
    reports: list[tuple[float, float]] = field(default_factory=list)  # (when, work so far)
    bars: list[tuple[float, float]] = field(default_factory=list)

    def listen(self) -> None:
        began = None
        for line in self.process.stdout or ():
            report = json.loads(line)
            began = began or time.monotonic() - report["t"]
            self.reports.append((began + report["t"], report["work"]))

    def is_warm(self) -> bool:
        """Whether a bar drawn now would leave out the job's start."""
        return bool(self.reports) and self.reports[-1][0] - self.reports[0][0] > WARM_UP_SECONDS

    def share(self, spans: list[tuple[float, float]]) -> float:
        """Completed work as a percentage of the time, within the given spans."""
        work = seconds = 0.0
        for (start, before), (end, after) in pairwise(self.reports):
            if any(low < end <= high for low, high in spans):
                work, seconds = work + after - before, seconds + end - start
        return 100 * work / seconds if seconds else 0.0


def _has_gpu() -> bool:
    from gpuwarden.gpu import nvml

    try:
        return nvml.start() > 0
    except UserError:
        return False


def _start(node: DemoNode) -> list[Job]:
    jobs = []
    for name, cores, kind, colour in (
        ("small", 30, "steady", "cyan"),
        ("large", 60, "deep", "green"),
    ):
        load = [*GPUWARDEN, "load", "--kind", kind, "--interval", str(REPORT_INTERVAL)]
        run = ["run", "--name", name, "--cores", str(cores), "--", *load]
        jobs.append(Job(name, cores, colour, node.start(*run), cores))
    for job in jobs:
        threading.Thread(target=job.listen, daemon=True).start()
    node.wait_until(lambda: all(job.is_warm() for job in jobs), "its tenants to start")
    return jobs


def _picture(jobs: list[Job], simulated: bool, note: str, console: Console) -> Group:
    where = "a simulated GPU" if simulated else "the GPU"
    parts = [Text(f"Two tenants on {where}: completed work, in percent of the GPU", "bold")]
    for job in jobs:
        measured = job.bars[-1][0] if job.bars else 0.0
        parts.append(Text(f"{job.name}: target {job.target}, measured {measured:.1f}", job.colour))
        parts.append(chart(job.bars, console.width, 10 if console.height >= 24 else 5, job.colour))
    return Group(*parts, Text(note))


def run_demo(seconds: float, *, simulate: bool, as_json: bool) -> None:
    simulated = simulate or not _has_gpu()
    console = Console(quiet=as_json, highlight=False)
    if console.is_terminal:
        console.print("Starting an agent and two tenants...")
    with demo_node(SimulatedGpu() if simulated else None) as node:
        jobs = _start(node)
        changing, note = jobs[-1], ""
        limits, began = f"{tenant_path(changing.name)}/limits", time.monotonic()
        lowered, restored, end = (began + seconds * at for at in (LOWERED_FROM, LOWERED_UNTIL, 1))
        with Live(console=console, auto_refresh=False) as live:
            while (now := time.monotonic()) < end:
                node.check_running()
                target = LOWERED_CORES if lowered <= now < restored else changing.cores
                if target != changing.target:
                    node.client.request("PATCH", limits, {"cores": target})
                    changing.target = target
                    note = f"$ gpuwarden set {changing.name} --cores {target}"
                for job in jobs:
                    job.bars.append((job.share([(now - BAR_WINDOW, now)]), job.target))
                live.update(_picture(jobs, simulated, note, console), refresh=True)
                time.sleep(BAR_SECONDS)
    settled = [(began, lowered), (restored + SETTLE_SECONDS, end)]
    results = [
        {"name": job.name, "cores": job.cores, "measured": round(job.share(settled), 1)}
        for job in jobs
    ]
    if as_json:
        print(json.dumps({"simulated": simulated, "tenants": results}))
        return
    if not console.is_terminal:
        print()  # Live leaves its last line open there.
    label = " (simulated)" if simulated else ""
    for result in results:
        print(
            "{name}: asked for {cores} %, did {measured} % of the GPU's work".format(**result)
            + label
        )
