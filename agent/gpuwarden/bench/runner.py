"""Sets the rig up, runs the plan, and leaves results and no processes behind, come what may."""

import os
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gpuwarden.bench import report
from gpuwarden.bench.agent import Agent, tuning_variables
from gpuwarden.bench.device import Device
from gpuwarden.bench.plan import Experiment, launches_of, plan, roles_to_start
from gpuwarden.bench.processes import BenchError
from gpuwarden.bench.rig import Options, Rig
from gpuwarden.bench.verdicts import Row, unmeasured
from gpuwarden.errors import UserError


def run(options: Options) -> list[Row]:
    device = Device(options.gpu)
    if not device.is_free():
        raise BenchError("the GPU is in use; stop what runs on it, or pick another with --gpu")
    options.output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        # Not under TMPDIR, which may be too long for a socket's path.
        temporary = tempfile.TemporaryDirectory(prefix="gw", dir="/tmp", ignore_cleanup_errors=True)
        folder = Path(cleanup.enter_context(temporary))
        agent_folder = folder / "agent"
        agent_folder.mkdir()
        environment = {**os.environ, **device.environment, "GPUWARDEN_DIR": str(agent_folder)}
        device.start()
        cleanup.callback(device.close)
        agent = Agent(agent_folder, environment, options.output / "agent.log")
        cleanup.callback(agent.close)
        agent.wait_until_ready()
        rig = Rig(options, device, agent, environment, folder)
        cleanup.callback(rig.keep_only, [])
        cleanup.enter_context(rig.until_case_ends)
        recorder = Recorder(rig)
        cleanup.callback(recorder.finish)
        run_plan(rig, plan(options), recorder)
    return recorder.rows


class Recorder:
    """Saves each row as it comes, so that a run that is cut short keeps what it measured."""

    def __init__(self, rig: Rig) -> None:
        self.rows: list[Row] = []
        self._rig = rig
        self._began = time.monotonic()
        self._events: list[dict[str, Any]] = []

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:3.0f} s] {text}", flush=True)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.say(report.progress_line(row))
        report.write_results(self._rig.options.output, self._setup(), self.rows)

    def note_events(self) -> None:
        with suppress(UserError, OSError):  # If the agent is gone, its earlier answer stands.
            self._events = self._rig.agent.events()

    def finish(self) -> None:
        rig = self._rig
        raw = {
            "began": self._began,
            "unix_minus_monotonic": time.time() - time.monotonic(),
            "windows": rig.windows,
            "device": rig.device.raw(),
            "workers": {name: worker.raw() for name, worker in rig.workers.items()},
            "status": rig.agent.statuses,
            "events": self._events,
            "mps_logs": rig.mps.logs(),
        }
        report.write_raw(rig.options.output, raw)
        report.write_results(rig.options.output, self._setup(), self.rows)
        print(f"\n{report.markdown(self._setup(), self.rows)}", flush=True)

    def _setup(self) -> dict[str, Any]:
        rig = self._rig
        greetings = [worker.reports.get("started", {}) for worker in rig.workers.values()]
        return {
            "card": rig.device.name,
            "driver": rig.device.driver,
            "torch": next((each["torch"] for each in greetings if "torch" in each), "unknown"),
            "graph_layers": rig.graph_layers,
            "rates_alone": rig.rates_alone,
            "seconds": rig.options.seconds,
            "control": tuning_variables(),
            "elapsed": round(time.monotonic() - self._began),
        }


def run_plan(rig: Rig, experiments: list[Experiment], recorder: Recorder) -> None:
    roles = roles_to_start(experiments)
    recorder.say(f"measuring on {rig.device.name}")
    for index, experiment in enumerate(experiments):
        if index and experiment.case != experiments[index - 1].case:
            rig.until_case_ends.close()
            rig.send_away(launches_of(experiments[:index]))
        if experiment.launches:  # Those of later cases too, to get ready in the meantime.
            rig.launch(launches_of(experiments[index:]))
        if experiment.roles and roles:
            recorder.say(f"starting {len(roles)} workers")
            rig.start(roles)
            roles.clear()
        if experiment.case == "footprint":  # Idle tenants cost the agent something too.
            rig.keep_only(role for later in experiments[index:] for role in later.roles)
        if experiment.case != "settle":
            rig.lift_all_limits()
        try:
            rig.set_card_policy()
            for row in experiment.measure(rig):
                recorder.add(row)
        except Exception as error:
            recorder.add(unmeasured(experiment.case, experiment.subject, error))
        rig.rest()
        recorder.note_events()
