"""No label, variable, link or nested `run` takes a user past their budget or into another's."""

import asyncio
import json
import os

import pytest

from callers import Person
from docker_stand_in import ID
from gpuwarden.discovery.layouts import Place
from gpuwarden.discovery.runtimes import RuntimeSilentError, inspect
from gpuwarden.sim import SimulatedGpu
from needs import need_root
from waiting import eventually

ANN, BOB, CAT, DAN = 52001, 52002, 52003, 52004
GIB = 1 << 30
CONFIG = f"""
[node]
swap_space = "1Gi"
[users]
cores = 40
memory = "4Gi"
max_gpus = 1
idle_after = "1d"
[[user]]
name = "uid {BOB}"
cores = 100
memory = "100%"
"""


def ask(person, **body):
    return person.call("POST", "/v1/runs", {"command": "x", **body})


def test_bookings_stay_within_the_budget(rig):
    need_root()
    rig.start_agent(gpus=[SimulatedGpu(memory_mib=16384)] * 2, config=CONFIG)
    everywhere = Person(rig, ANN, CUDA_VISIBLE_DEVICES="0,1")
    status, text = ask(everywhere, cores=40)
    assert (status, "max_gpus is 1" in text) == (403, True)
    assert ask(everywhere, name="loose")[0] == 200
    assert everywhere.call("PATCH", "/v1/tenants/loose/limits", {"cores": 40})[0] == 403
    assert ask(Person(rig, ANN, CUDA_VISIBLE_DEVICES="1"), cores=40)[0] == 200
    assert ask(Person(rig, ANN, CUDA_VISIBLE_DEVICES="0"), memory="1Gi")[0] == 403
    assert [gpu["booked"]["cores"] for gpu in rig.gpus()] == [0, 40]

    # With swap and no cap, each counts for 4 GiB. Two whole cards would not fit in swap_space.
    for uid in (CAT, DAN):
        assert ask(Person(rig, uid, CUDA_VISIBLE_DEVICES="0"), swap=True)[0] == 200


def test_all_of_a_persons_tenants_take_one_place(rig):
    need_root()
    rig.start_agent(config="[users]\n[gpus]\nmax_tenants = 2")
    for number in range(2):  # Started by hand, so nothing could refuse them.
        job = Person(rig, ANN, cgroup=rig.cgroup(f"flood-{number}")).job
        job.say("gpu")
        job.line()
    eventually(lambda: sum(bool(tenant["gpus"]) for tenant in rig.tenants()) == 2)
    for uid, picking in ((BOB, {"gpus": 1}), (ANN, {"gpus": 1}), (BOB, {})):
        status, text = ask(Person(rig, uid), memory="1Gi", **picking)
        assert status == 200, text
    status, text = ask(Person(rig, CAT))
    assert (status, "0 of 2 places" in text) == (409, True)
    rig.client.request("PATCH", "/v1/gpus/0", {"equal_slices": True, "max_tenants": 4})
    assert rig.gpus()[0]["booked"]["cores"] == 50
    status, text = ask(Person(rig, ANN), memory="1Gi", gpus=1)
    assert (status, "budget" in text) == (409, True)
    assert not rig.events("overbooked")


def test_labels_and_a_run_inside_a_container_or_slurm_job_lift_nothing(rig, docker):
    need_root()
    rig.start_agent(config=f'containers.run_folder = "{rig.directory}/run"\n{CONFIG}')
    labels = {"owner": str(ANN), "cores": "100", "memory": "100%", "idle_after": "9d"}
    docker.describe({f"gpuwarden.io/{key}": value for key, value in labels.items()})
    container = rig.cgroup(f"docker-{ID}.scope")
    inside = Person(rig, ANN, cgroup=container, GPUWARDEN_OWNER=str(BOB))
    inside.job.say("gpu")
    inside.job.line()
    eventually(lambda: rig.use("web") and rig.tenant("web")["owner"]["uid"] == ANN)
    assert rig.tenant("web")["limits"]["idle_after"] == "1d"
    (budget,) = inside.get("/v1/gpus")["budgets"]
    assert budget["limits"]["cores"] == 40
    assert budget["gpus"][0]["memory_limit_bytes"] == 4 * GIB

    job = Person(rig, ANN, cgroup=rig.cgroup("slurmstepd.scope/job_7/step_0/user/task_0"))
    for person in (inside, job):
        answer = json.loads(ask(person, gpus=1, cores=100)[1])
        assert answer["joined"]
        assert "CUDA_VISIBLE_DEVICES" not in answer["environment"]
        assert answer["tenant"]["owner"]["uid"] == ANN
    assert not rig.events("run_started")


def test_a_users_link_to_anothers_runtime_is_not_followed(rig, docker):
    need_root()
    docker.describe({})
    run, place = rig.directory / "run", Place("/x", ID, "docker", user=ANN)
    (run / f"user/{ANN}").mkdir(parents=True)
    (run / f"user/{ANN}/docker.sock").symlink_to(run / "docker.sock")
    with pytest.raises(RuntimeSilentError, match=f"not served by uid {ANN}"):
        asyncio.run(inspect(place, run))
    os.seteuid(ANN)
    try:
        docker.socket.listen()  # A peer is whoever last called this.
    finally:
        os.seteuid(0)
    assert asyncio.run(inspect(place, run)).name == "web"
