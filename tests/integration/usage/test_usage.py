import csv
import io
import signal
import time

import pytest

from docker_stand_in import start_container
from gpuwarden.sim import SimulatedGpu
from usage.loads import HOUR, across_restarts, await_work, rows
from waiting import eventually
from workers import Load, Workers


def test_usage_agrees_with_the_loads_own_count_across_restarts(rig):
    """Each end of a stretch can be out by a sample, which is 2.5 % of so short a run.

    A lost stretch would be 30 %. tests/stress/usage.py checks the target of 2 %.
    """
    gpus = [SimulatedGpu(), SimulatedGpu()]
    rig.start_agent(gpus=gpus)
    flags = ["--name", "007", "--cores", "40"]
    loads = {"007": Workers(rig).under_run(flags, 0, Load(depth=4, hold_mib=1024))}
    await_work(rig, loads)
    ((error, unknown),) = across_restarts(rig, loads, 2.5, gpus=gpus).values()
    assert abs(error) < 6
    assert unknown > 0.5

    (row,) = rows(rig).values()
    assert row["gpu_hours"] == pytest.approx(row["booked_gpu_hours"], rel=0.25)
    assert row["held_gib_hours"] > row["booked_gpu_hours"] / 0.4 * 0.8
    assert row["energy_kwh"] > 0
    busy, idle = rows(rig, "gpu").values()
    assert (busy["index"], idle["index"], idle["gpu_hours"]) == (0, 1, 0)
    assert busy["energy_kwh"] > idle["energy_kwh"] > 0
    assert idle["unknown_hours"] > 23
    (line,) = csv.DictReader(io.StringIO(rig.cli("usage", "--by", "tenant", "--csv").stdout))
    assert line["name"] == "'007"
    assert "did not see" in rig.cli("usage").stdout
    refused = rig.cli("usage", "--since", "30")
    assert (refused.returncode, "is not a time" in refused.stderr) == (2, True)


def test_a_damaged_record_is_kept_aside_and_a_hang_is_unknown(rig, docker):
    rig.paths.state.mkdir(parents=True, exist_ok=True)
    rig.paths.stored_usage.write_bytes(b"no database" * 100)
    docker.describe(labels={"team": "vision"})
    rig.start_agent()
    assert start_container(rig)("take(256)")
    eventually(lambda: rows(rig, "label:team").get("vision", {}).get("held_gib_hours"))
    (problem,) = rig.client.request("GET", "/healthz")["problems"]
    assert "usage.sqlite is damaged" in problem
    (kept,) = rig.client.request("POST", "/v1/acknowledge")["files"]
    assert "usage.sqlite.acknowledged" in kept

    rig.agent.send_signal(signal.SIGSTOP)
    time.sleep(3.2)
    rig.agent.send_signal(signal.SIGCONT)
    assert rows(rig, "label:team")["vision"]["unknown_hours"] * HOUR >= 3.2
