"""When `--host` is recommended, kept and refused. No loader is changed here."""

import json

import pytest

from gpuwarden.config import Config
from gpuwarden.doctor.host import caps_in_config
from gpuwarden.errors import UserError
from gpuwarden.install import host, layout
from programs import allocator
from waiting import eventually


def test_the_choice_is_kept_until_it_is_taken_back(scratch):
    scratch.install()
    without = set(scratch.snapshot())
    assert not (scratch / layout.HOST_CONFIG).exists()
    scratch.install(on_host=True, dry_run=True)
    assert set(scratch.snapshot()) == without
    scratch.install(on_host=True)
    scratch.install()
    assert (scratch / layout.HOST_CONFIG).exists()
    scratch.install(on_host=False)
    assert not [path for path in set(scratch.snapshot()) - without if not path.is_dir()]


def test_what_is_not_ours_beside_the_driver_stays(scratch):
    theirs = scratch.write("/usr/lib64/glibc-hwcaps/x86-64-v2/libz.so.1", "")
    ours = theirs.with_name("libcuda.so.1")
    scratch.install(on_host=True)
    ours.symlink_to(layout.CURRENT / "libgpuwarden-cuda.so")
    scratch.write(layout.HOST / "made", "/usr/lib64/glibc-hwcaps/x86-64-v2\n")
    scratch.uninstall()
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize(
    ("said", "is_too_old"),
    [
        ("apptainer version 1.1.9-1.el8", True),
        ("apptainer version 1.4.5", False),
        ("singularity version 3.8.7", True),
        ("singularity-ce version 3.11.0", True),
        ("singularity-ce version 3.11.1-jammy", False),
        ("", False),
    ],
)
def test_which_apptainers_could_take_a_front_for_the_driver(said, is_too_old):
    assert host.takes_any_entry(said) == is_too_old


def test_beside_one_of_those_it_is_refused_and_nothing_changes(scratch, monkeypatch):
    program = scratch.program("/opt/singularity", "echo singularity version 3.8.7")
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    before = scratch.snapshot()
    with pytest.raises(UserError, match="upgrade to Apptainer"):
        scratch.install(on_host=True)
    assert scratch.snapshot() == before


def test_only_caps_outside_containers_call_for_it():
    rules = [
        {"container": "a", "memory": "1Gi"},
        {"unit": "b.service", "cores": 10},
        {"slurm_job": "*", "memory": "1Gi"},
    ]
    assert caps_in_config(Config(tenant=rules)) == ['the rule slurm_job = "*"']


def test_doctor_recommends_it_without_the_config_once_a_capped_process_lacks_the_shim(rig):
    rig.start_agent(config='[default]\nmemory = "4Gi"')
    rig.spawn(allocator, cgroup=rig.cgroup("service")).line()
    eventually(lambda: rig.events("no_shim"))
    findings = json.loads(rig.cli("doctor", "--json").stdout)["findings"]
    assert ["install --host" in each["remedy"] for each in findings if each["check"] == "host"] == [
        True
    ]
