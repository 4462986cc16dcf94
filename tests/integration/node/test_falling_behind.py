"""The agent's own loop is slow, as with very many tenants, while NVML answers at once."""

from gpuwarden.node.lateness import BEHIND
from programs import allocator, busy
from rig import is_paused
from waiting import eventually

# While the file exists, each reading is followed by a step that holds the loop up.
SLOW_STEPS = """
import os, time
from gpuwarden.host.worker import Worker

submit = Worker.submit

def submit_before_a_slow_step(worker, function):
    answer = submit(worker, function)
    if "read" in getattr(function, "__name__", "") and os.path.exists({flag!r}):
        time.sleep(0.8)
    return answer

Worker.submit = submit_before_a_slow_step
"""


def test_shares_hold_nobody_is_killed_on_old_figures_and_the_true_cause_is_given(rig):
    def late() -> int:
        return rig.gpus()[0]["anomalies"].get("late_readings", 0)

    flag, usual = rig.directory / "slow", dict(rig.environment)
    (rig.directory / "sitecustomize.py").write_text(SLOW_STEPS.format(flag=str(flag)))
    rig.environment["PYTHONPATH"] = str(rig.directory)
    rig.start_agent(afresh=True)
    rig.environment = usual
    job = rig.run("--no-shim --name job --cores 20", busy)
    greedy = rig.run("--no-shim --name greedy --memory 1Gi", allocator)
    assert greedy.line() == "ready"
    eventually(lambda: rig.use("job").get("throttled") and rig.use("greedy"))

    flag.touch()
    eventually(lambda: rig.gpus()[0]["anomalies"], 30)
    greedy.say("2048")
    assert greedy.line() == "done"
    assert eventually(rig.problems, 30) == [BEHIND]
    card, use = rig.gpus()[0], rig.use("job")
    assert card["managed"] and "nvml_timeouts" not in card["anomalies"] and late()
    assert use["throttled"] and use["usage"] is not None
    eventually(lambda: is_paused(job.pid))
    assert greedy.is_alive() and not rig.events("gpu_problem")

    # A driver that does hang is still told apart.
    rig.simulator.hang_nvml("nvmlDeviceGetMemoryInfo")
    eventually(lambda: "GPU 0: NVML does not answer" in rig.problems(), 30)
    rig.simulator.clear_faults()
