"""Time is divided between people first, and then between each one's jobs."""

import os
import signal
from pathlib import Path

import settling
from needs import missing
from programs import MS, open_gpu
from rig import Job, inside, is_paused, python_call
from share.loads import Counter
from waiting import at_once, eventually, stays

ANN, BEN = 41001, 41002


def counted(path: str) -> None:
    (cuda, spin), work = open_gpu(), Counter(path)
    print("ready")
    while True:
        for _ in range(4):
            cuda.launch(spin, 4 * MS)
        cuda.synchronize()
        work.nanoseconds.value += 16 * MS


def start(rig, uid: int, number: int, *, shim: bool) -> tuple[Job, Counter]:
    """A job with no limits of its own, in a cgroup of its own."""
    name = f"{uid}-{number}"
    work = Counter(rig.directory / name)
    Path(work.path).chmod(0o666)
    person = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    command = [*inside(rig.cgroup(name)), *person, *python_call(counted, work.path)]
    job = Job(rig.popen(command, **rig.simulator.environment() | (rig.shim() if shim else {})))
    job.line()
    return job, work


def uses(rig, field: str) -> list:
    return sorted(use[field] for tenant in rig.tenants() for use in tenant["gpus"])


def test_five_jobs_get_no_more_than_one(rig):
    """tests/gpu has the same check over a longer time, and against the whole card."""
    if os.geteuid():
        missing("root")
    rig.start_agent(config="[users]")
    anns = at_once(lambda number: start(rig, ANN, number, shim=number > 1), range(5))
    eventually(lambda: len(uses(rig, "enforcement")) == 5)
    assert stays(lambda: uses(rig, "enforcement") == ["none"] * 5, 0.5)

    _, bens = start(rig, BEN, 0, shim=True)

    def totals() -> list[float]:
        return [sum(work.seconds() for _, work in anns), bens.seconds()]

    def halves() -> bool:
        """Paused jobs take turns too seldom for a shorter window."""
        seen.append(settling.measure(totals, 4))
        ann, ben = seen[-1]
        return abs(100 * ben / (ann + ben) - 50) < 3 and ann + ben > 90

    seen = []
    eventually(lambda: uses(rig, "throttled") == [True] * 6)
    eventually(halves, settling.PATIENCE_SECONDS, explain=lambda: seen)
    assert uses(rig, "enforcement") == ["gate"] * 4 + ["pause"] * 2
    assert "held by its owner's budget" in uses(rig, "reason")[0]

    (rig.directory / "config.toml").write_text("[users]\ncores = 20")
    assert rig.cli("reload").returncode == 0
    settling.settles(lambda seconds: settling.measure(totals, seconds)[1:], [20], 3, 0.8)

    rig.stop_agent(signal.SIGKILL)
    eventually(lambda: stays(lambda: not any(is_paused(job.pid) for job, _ in anns), 0.4), 3)
