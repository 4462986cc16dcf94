"""The whole command, on the simulator. Nothing here asserts how fast anything was."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from gpuwarden.bench.harness.processes import wait_until
from gpuwarden.sim import Simulator

BENCH = [sys.executable, "-m", "gpuwarden", "bench", "e.toml", "--output", "out"]
QUICK = '[[experiment]]\nname = "e"\nrest_seconds = 0\nwarm_up_seconds = 0\nsample_seconds = 0.2\n'
STEADY = '[[experiment.tenant]]\nname = "a"\nload = "steady"\ncores = 30\n'
SERVER = '[[experiment.tenant]]\nname = "s"\nload = "requests"\npriority = "high"\n'
# Dies in its second run on the path that sets LIMIT, and leaves an orphan each time.
JOB = """
echo "$LIMIT" >> limits; (setsid sleep 600 &)
[ "$(grep -c 30 limits)" = 2 ] && echo "CUDA out of memory" && exit 3
i=0; while :; do i=$((i+1)); echo "{\\"work\\": $i, \\"latency\\": 0.01}"; sleep 0.01; done
"""


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.mark = folder, uuid.uuid4().hex

    def start(self, text: str, *arguments: str, **variables: str) -> subprocess.Popen[str]:
        (self.folder / "e.toml").write_text(text)
        return subprocess.Popen(
            [*BENCH, *arguments],
            cwd=self.folder,
            env={**os.environ, "BENCH_MARK": self.mark, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def read(self, name: str):
        return json.loads((self.folder / "out" / f"{name}.json").read_text())

    def leftovers(self) -> list[int]:
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if self.mark.encode() in environ.read_bytes():
                    found.append(int(environ.parent.name))
        return found


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    wait_until(lambda: not bench.leftovers(), timeout=2, interval=0.05)
    left = bench.leftovers()
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left


def test_a_run_leaves_a_whole_folder_and_an_unavailable_path_fails_its_threshold(bench):
    threshold = '[[experiment.threshold]]\ntenant = "a"\npaths = ["gate", "mig"]\np50_ms = 1e5\n'
    process = bench.start(QUICK + STEADY + SERVER + threshold, "--simulate", "--paths", "gate,mig")
    output = process.communicate()[0]
    assert process.returncode == 1, output
    summary = bench.read("summary")
    assert [each["verdict"] for each in summary["thresholds"]] == ["met", "unknown"], output
    assert "no MIG instances" in summary["thresholds"][1]["why"]
    given = bench.read("metadata")["given"]["e"]["gate"]
    assert given == {"a": "gpuwarden run --cores 30", "s": "gpuwarden run --priority high"}
    runs = [json.loads(file.read_text()) for file in bench.folder.glob("out/raw/*-2.json")]
    served = [run["traces"]["s"]["answers"] for run in runs if "s" in run["traces"]]
    first, second = ([each["arrived"] for each in answers] for answers in served)
    assert first == second and len(first) == 10

    report = bench.folder / "out/report.html"
    page = report.read_text()
    report.unlink()
    again = subprocess.run([*BENCH[:4], "out"], cwd=bench.folder, capture_output=True)
    assert again.returncode == 1 and report.read_text() == page


def test_a_failed_repeat_or_peer_loses_no_other(bench):
    (bench.folder / "broken.so").write_text("not a library")
    subprocess.run(["cc", "-shared", "-o", bench.folder / "ok.so", "-xc", os.devnull], check=True)
    peers = "".join(
        f'[[peer]]\nname = "{name}"\nlibrary = "{name}.so"\nvariables = {{LIMIT = "{{cores}}"}}\n'
        for name in ("broken", "ok")
    )
    tenant = STEADY.replace("steady", "command") + f"command = {json.dumps(['sh', '-c', JOB])}\n"
    process = bench.start("paths = []\n" + peers + QUICK + tenant, "--simulate")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    rows = {row["path"]: row for row in bench.read("summary")["results"]}
    assert rows["alone"]["status"] == "ok"
    assert "does not load" in rows["broken"]["status"]
    assert rows["ok"]["status"] == "failed: 2 of 3 repeats completed"
    assert rows["ok"]["figures"]["p50_ms"] == {"median": 10, "low": 10, "high": 10, "repeats": 2}
    assert [each["kind"] for each in bench.read("metadata")["anomalies"]] == ["out of memory"]


def test_a_run_that_hangs_is_not_tried_again(bench):
    tenant = STEADY.replace("steady", "command") + 'command = ["sleep", "600"]\n'
    process = bench.start("paths = []\ntimeout_seconds = 1\n" + QUICK + tenant, "--simulate")
    output = process.communicate()[0]
    assert process.returncode == 1 and "nothing was measured" in output
    assert "or set progress = false" in output
    assert [each["kind"] for each in bench.read("metadata")["anomalies"]] == ["timeout"]
    assert bench.read("summary")["results"][0]["status"] == "failed: 0 of 3 repeats completed"


def test_each_neighbour_does_work(bench):
    tenants = "".join(
        f'[[experiment.tenant]]\nname = "{load}"\nload = "{load}"\nstrength = 50\n'
        for load in ("compute", "bandwidth", "pcie")
    )
    process = bench.start(QUICK + tenants, "--simulate", "--paths", "alone")
    output = process.communicate()[0]
    rows = bench.read("summary")["results"]
    assert [(row["status"], row["unit"]) for row in rows] == [
        ("ok", unit) for unit in ("TFLOP", "GB", "GB")
    ], output
    assert all(row["figures"]["throughput"]["high"] > 0 for row in rows[:2])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT])
def test_ctrl_c_keeps_the_results_and_leaves_nothing(bench, number):
    process = bench.start("repeats = 100\n" + QUICK + STEADY, "--simulate", "--paths", "pause")
    assert "200 runs" in process.stdout.readline()
    assert "pause, repeat 1" in process.stdout.readline()
    assert len(bench.leftovers()) > 4
    os.killpg(process.pid, number)
    output = process.communicate()[0]
    assert process.returncode == 128 + number and "Traceback" not in output
    assert bench.read("summary")["state"] == "interrupted"
    assert bench.read("raw/0001-e-pause-1")["traces"]["a"]["stamps"]


def test_a_gpu_in_use_is_refused_unless_that_is_allowed(bench, tmp_path):
    simulator = Simulator(tmp_path / "sim")
    simulator.start()
    try:
        simulator.invent_process(0, os.getpid(), 1 << 30)
        process = bench.start(QUICK + STEADY, **simulator.environment())
        output = process.communicate()[0]
        assert process.returncode == 1 and "--allow-busy" in output and output.count("\n") == 1
        assert not (tmp_path / "out").exists()

        arguments = "--allow-busy", "--paths", "alone"
        process = bench.start(QUICK + STEADY, *arguments, **simulator.environment())
        output = process.communicate()[0]
    finally:
        simulator.stop()
    assert process.returncode == 0, output
    card = bench.read("metadata")
    assert card["simulated"] and card["anomalies"][0]["kind"] == "interference"


def test_two_servers_have_arrivals_of_their_own_on_every_path(bench):
    servers = SERVER + SERVER.replace('"s"', '"t"')
    output = bench.start(QUICK + servers, "--simulate", "--paths", "unmanaged").communicate()[0]
    seen = {}
    for file in bench.folder.glob("out/raw/*.json"):
        run = json.loads(file.read_text())
        for name, trace in run["traces"].items():
            moments = tuple(each["arrived"] for each in trace["answers"])
            assert seen.setdefault((name, run["repeat"]), moments) == moments
    assert len(set(seen.values())) == 6, output


@pytest.mark.parametrize(
    ("step", "code", "said"), [(-1, 1, "work fell from 900 to 899"), (0, 0, "did not grow")]
)
def test_work_that_is_not_a_total_is_pointed_out(bench, step, code, said):
    job = f'i=900; while :; do echo "{{\\"work\\": $i}}"; i=$((i + {step})); sleep 0.01; done'
    tenant = STEADY.replace("steady", "command") + f"command = {json.dumps(['sh', '-c', job])}\n"
    process = bench.start("paths = []\n" + QUICK + tenant, "--simulate")
    output = process.communicate()[0]
    assert process.returncode == code, output
    assert said in bench.read("metadata")["anomalies"][0]["detail"]


def test_alternating_paths_start_the_agent_anew_for_each_repeat(bench):
    text = "alternate = true\n" + QUICK + STEADY
    process = bench.start(text, "--simulate", "--paths", "gate")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    order = re.findall(r"e, (\w+), repeat (\d)", output)
    assert order == [(path, repeat) for repeat in "123" for path in ("gate", "alone")]
    assert len(list(bench.folder.glob("out/logs/agent-*.log"))) == 3
