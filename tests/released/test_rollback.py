"""What `gpuwarden rollback` writes. tests/stress/rollback.py gives that to the released agent."""

import asyncio
import json
import os
import shutil
import time
import tomllib
from pathlib import Path

import pytest

from gpuwarden.errors import UserError
from gpuwarden.host import users
from gpuwarden.host.lookups import Lookups
from gpuwarden.host.paths import Paths
from gpuwarden.host.procfs import boot_id, find_process
from gpuwarden.install.rollback import roll_back, shapes, tenants
from gpuwarden.kubernetes import pod_store
from gpuwarden.kubernetes.kai import Fractions
from gpuwarden.kubernetes.pods import Pod
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.queue.entries import Entry
from gpuwarden.node.stored import store
from manual import examples
from programs import allocator

FILES = Path(__file__).with_name("d0d6ca3")


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr(tenants, "gpu_processes", list)  # Not this machine's.
    return Paths(tmp_path, tmp_path, None)


def go_back(paths, config: str = "") -> dict:
    (file := paths.state / "config.toml").write_text(config)
    roll_back(paths, file, lambda: None, dry_run=False)
    return tomllib.loads(file.read_text())


def leaves(shape, at: str) -> set[str]:
    return {at} if shape is None else {x for k, v in shape.items() for x in leaves(v, f"{at}.{k}")}


def test_the_settings_that_stay_are_exactly_those_that_the_release_has():
    lines = (FILES / "interface.txt").read_text().replace("[]", "").splitlines()
    keys = {line.partition(":")[0] for line in lines if line.startswith("config.")}
    tables = {key.rpartition(".")[0] for key in keys}
    assert leaves(shapes.CONFIG, "config") == keys - tables


def test_its_files_come_back_as_it_wrote_them(paths):
    store.save(paths.stored_tenants, store.load(FILES / "tenants.json"))
    pods = pod_store.load(FILES / "pods.json")
    asyncio.run(pod_store.PodStore(paths.stored_pods, pods, Limits).save())
    go_back(paths)
    wanted = json.loads((FILES / "tenants.json").read_bytes())
    # Its run is from another boot.
    wanted["tenants"] = [each for each in wanted["tenants"] if not each["run"]]
    found = json.loads(paths.stored_tenants.read_bytes())
    for each in (*found["tenants"], *wanted["tenants"]):
        del each["name"]  # A rule gives it.
    assert found == wanted
    assert json.loads(paths.stored_pods.read_bytes()) == json.loads(
        (FILES / "pods.json").read_bytes()
    )


def test_what_owners_and_slurm_set_is_kept_where_it_was_in_force(paths):
    job = Tenant(
        id="cg-1",
        name="job_7",
        cgroup="/system.slice/slurmstepd.scope/job_7",
        shards=Limits(cores=25, memory="25%"),
        owner_override=Limits(cores=90, weight=3),
        owner_gpu_overrides={"GPU-a": Limits(weight=4)},
    )
    store.save(paths.stored_tenants, [job])
    assert go_back(paths, "[slurm]\nshards = true") == {"tenant": [{"slurm_job": "7"}]}
    (kept,) = store.load(paths.stored_tenants)
    assert kept.override == Limits(cores=25, memory="25%", weight=3)
    assert kept.gpu_overrides == {"GPU-a": Limits(weight=4)}


def test_a_persons_own_rule_is_carried_though_the_directory_is_slow(paths, monkeypatch, capsys):
    def account(_uid: int) -> users.Account:
        time.sleep(0.2)
        return users.Account("ada", frozenset({"staff"}))

    monkeypatch.setattr(users, "accounts", Lookups(account))
    owner = Owner(uid=51001, name="ada")
    job = Tenant(id="cg-1", name="job", cgroup="/job", owner=owner, override=Limits(cores=20))
    store.save(paths.stored_tenants, [job])
    go_back(paths, 'user = [{ group = "staff", on_overrun = "term" }]')
    (kept,) = store.load(paths.stored_tenants)
    assert kept.override == Limits(cores=20, on_overrun="term")
    assert "on_idle" not in capsys.readouterr().out


def test_newer_settings_go_and_the_rest_keep_their_values(paths):
    config = """
    api = { port = 9000, read_token = "0123456789abcdef" }
    kubernetes = { allow_raising = ["swap", "cores"], handover = "cdi" }
    control.gate.kp = 0.5
    tenant = [{ unit = 'a"\\é.service', swap = true, cores = 5 }]
    """
    assert go_back(paths, config) == {
        "api": {},
        "kubernetes": {"allow_raising": ["cores"]},
        "control": {"gate": {"kp": 0.5}},
        "tenant": [{"unit": 'a"\\é.service', "cores": 5}],
    }
    assert (paths.state / "config.toml.backup-1").read_text() == config


def test_an_owners_cap_is_kept_below_an_operators_request(paths):
    limits = {"override": Limits(memory_request="4Gi"), "owner_override": Limits(memory="2Gi")}
    on_card = {"GPU-a": Limits(memory_request="3Gi")}, {"GPU-a": Limits(memory="1Gi")}
    limits["gpu_overrides"], limits["owner_gpu_overrides"] = on_card
    store.save(paths.stored_tenants, [Tenant(id="cg-1", name="a", cgroup="/a", **limits)])
    go_back(paths)
    (kept,) = store.load(paths.stored_tenants)
    assert (kept.override, kept.gpu_overrides) == (Limits(memory="2Gi"), on_card[1])


def test_a_limit_that_goes_from_one_card_is_named(paths, capsys):
    on_card = {"GPU-a": Limits(memory_request="1Gi")}
    store.save(paths.stored_tenants, [Tenant(id="c", name="a", cgroup="/a", gpu_overrides=on_card)])
    go_back(paths)
    assert "memory_request of a\n" in capsys.readouterr().out


@pytest.mark.parametrize("config", ["slurm.shards = true", 'tenant = [{ slurm_job = "*" }]'])
def test_a_slurm_job_that_the_release_cannot_find_is_named(paths, capsys, monkeypatch, config):
    monkeypatch.setattr("gpuwarden.discovery.slurm._id_from_slurmstepd", lambda _: "7")
    cgroup = "/system.slice/slurmstepd.scope/s0123456789ABC"
    job = Tenant(id="cg-1", name="job_7", cgroup=cgroup, shards=Limits(cores=25))
    store.save(paths.stored_tenants, [job])
    go_back(paths, config)
    said = capsys.readouterr().out
    assert "the limits of job_7" in said and "a rule for" not in said


def test_a_fraction_that_goes_is_named(paths, capsys):
    fractions = Fractions(limits={"main": Limits(memory="50%")})
    pod = Pod(uid="u", namespace="n", name="p", containers=[{"name": "main"}], fractions=fractions)
    asyncio.run(pod_store.PodStore(paths.stored_pods, [pod], Limits).save())
    go_back(paths)
    assert "KAI's fraction of pod n/p" in capsys.readouterr().out
    assert not pod_store.load(paths.stored_pods)


def test_jobs_that_still_wait_are_named(paths, capsys):
    ticks = find_process(os.getpid()).start_ticks
    alike = {"pid": os.getpid(), "owner": Owner(name="root", uid=0), "caller": "root", "name": None}
    alike |= {"command": "train", "limits": Limits(), "gpus": 1, "among": None, "since": 0}
    jobs = [
        Entry(id="waiting", start_ticks=ticks, **alike),
        Entry(id="ended", start_ticks=ticks - 1, **alike),
        Entry(id="cancelled", start_ticks=ticks, cancelled_by="root", **alike),
    ]
    queue = {"version": 1, "boot_id": boot_id(), "jobs": [j.model_dump(mode="json") for j in jobs]}
    paths.stored_queue.write_text(json.dumps(queue))
    go_back(paths)
    (line,) = capsys.readouterr().out.splitlines()
    assert "the queued job train (waiting)" in line


def test_comments_stay_or_are_said_to_be_in_the_backup(paths, capsys):
    go_back(paths, text := "default.cores = 5  # why")
    assert (paths.state / "config.toml").read_text() == text and not capsys.readouterr().out
    go_back(paths, text := f"{text}\n[users]")
    assert "the comments of" in capsys.readouterr().out
    assert (paths.state / "config.toml.backup-1").read_text() == text


@pytest.mark.parametrize(
    ("config", "pods", "cause"),
    [('kubernetes.mode = "dra"', None, "no mode dra"), ("[users]", "{", "pods.json cannot be")],
)
def test_a_refusal_changes_nothing(paths, config, pods, cause):
    store.save(paths.stored_tenants, store.load(FILES / "tenants.json"))
    before = paths.stored_tenants.read_bytes()
    shutil.copy(FILES / "pods.json", paths.stored_pods)
    if pods:
        paths.stored_pods.write_text(pods)
    with pytest.raises(UserError, match=cause):
        go_back(paths, config)
    assert paths.stored_tenants.read_bytes() == before


def test_the_guide(rig):
    rig.start_agent(config="[users]\n")
    job = rig.run("--name train --memory 8Gi --swap", allocator)
    assert job.line() == "ready"
    look, uninstall, change, *of_the_earlier_release = examples("docs/guide/rollback.md")
    # These change the machine's service and packages. Stopping the agent stands in for the first.
    assert uninstall.command == "sudo gpuwarden uninstall"
    assert [each.command.split()[2] for each in of_the_earlier_release] == ["install", "install"]

    def run(example):
        return rig.cli(*example.command.split()[2:], "--config", rig.directory / "config.toml")

    before = rig.paths.stored_tenants.read_bytes()
    look.check(run(look).stdout)
    assert "an agent is running" in run(change).stderr
    assert rig.paths.stored_tenants.read_bytes() == before
    rig.stop_agent()
    change.check(run(change).stdout)
    (train,) = (each for each in store.load(rig.paths.stored_tenants) if each.run)
    assert (train.run.limits, train.override) == (Limits(memory="8Gi"), Limits(on_overrun="warn"))
