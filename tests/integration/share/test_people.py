"""Time is divided between people first, and then between each one's jobs."""

import os
import signal

import settling
from needs import missing
from rig import is_paused
from share.people import ANN, BEN, start
from waiting import at_once, eventually, stays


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

    lost = rig.scheduler_pid()
    os.kill(lost, signal.SIGKILL)
    eventually(lambda: rig.scheduler_pid() not in (None, lost))
    settling.settles(lambda seconds: settling.measure(totals, seconds)[1:], [20], 3, 0.8)
    before = [work.seconds() for _, work in anns]
    eventually(lambda: all(w.seconds() > b for (_, w), b in zip(anns, before, strict=True)), 20)

    rig.stop_agent(signal.SIGKILL)
    eventually(lambda: stays(lambda: not any(is_paused(job.pid) for job, _ in anns), 0.4), 3)
