"""What `gpuwarden rollback` writes. tests/stress/rollback.py gives that to the released agent."""

import asyncio
import json
import shutil
import time
import tomllib
from pathlib import Path

import pytest

from gpuwarden.errors import UserError
from gpuwarden.host import users
from gpuwarden.host.lookups import Lookups
from gpuwarden.host.paths import Paths
from gpuwarden.install.rollback import roll_back, shapes, tenants
from gpuwarden.kubernetes import pod_store
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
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
