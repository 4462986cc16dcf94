import json
from pathlib import Path

import pytest

from gpuwarden.cgroupfs import CgroupMounts
from gpuwarden.errors import UserError
from gpuwarden.tenants import store
from gpuwarden.tenants.limits import Limits
from gpuwarden.tenants.policy import Policy
from gpuwarden.tenants.registry import Registry
from gpuwarden.tenants.rules import Rule

# Written by the first release. It must load for ever, so never edit it.
VERSION_1 = Path(__file__).with_name("tenants-v1.json")


def test_a_version_1_file_loads_whole():
    loaded = [t.model_dump(mode="json", exclude_unset=True) for t in store.load(VERSION_1)]
    assert loaded == json.loads(VERSION_1.read_bytes())["tenants"]


def test_what_is_saved_loads_again(tmp_path):
    store.save(tmp_path / "tenants.json", store.load(VERSION_1))
    assert store.load(tmp_path / "tenants.json") == store.load(VERSION_1)


def test_runs_of_another_boot_go_and_names_follow_the_config():
    rules = [Rule(cgroup="/system.slice/serve.*", name="renamed")]
    registry = Registry(VERSION_1, Policy(rules, Limits()), CgroupMounts(None), VERSION_1.parent)
    assert [tenant.name for tenant in registry.tenants.values()] == ["renamed"]


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"\xff\x00\xfe", b"[" * 100_000, b'{"version": 0, "tenants": []}'],
    ids=["empty", "list", "binary", "deep", "version 0"],
)
def test_a_damaged_file_is_refused(tmp_path, content):
    (tmp_path / "tenants.json").write_bytes(content)
    with pytest.raises(UserError, match="move it away"):
        store.load(tmp_path / "tenants.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(VERSION_1.read_bytes()[:300], "cannot be read"), (b'{"version": 99}', "newer gpuwarden")],
    ids=["cut short", "newer"],
)
def test_the_agent_does_not_start_on_it_and_leaves_it_intact(rig, content, cause):
    rig.paths.stored_tenants.write_bytes(content)
    done = rig.cli("agent", "--simulate")
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and cause in line and "tenants.json" in line
    assert rig.paths.stored_tenants.read_bytes() == content
