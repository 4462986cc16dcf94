import pytest

from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.registry import Registry
from gpuwarden.discovery.rules import Rule
from gpuwarden.errors import UserError
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.model.gpu_settings import GpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.tenant import Run, Tenant
from gpuwarden.node.stored import store
from gpuwarden.node.stored.files import DamagedError

RUN = Run(boot_id="another", pid=4242, start_ticks=987654, limits=Limits(cores=30))
TENANTS = [
    Tenant(id="run-0a1b2c3d", name="训练", cgroup="/gpuwarden-run-0a1b2c3d", run=RUN),
    Tenant(id="cg-1", name="serve", cgroup="/system.slice/serve.service", override=Limits(cores=9)),
]


def test_tenants_load_as_they_were_saved(tmp_path):
    store.save(tmp_path / "tenants.json", TENANTS)
    assert store.load(tmp_path / "tenants.json") == TENANTS


def test_the_gpus_file_loads_as_it_was_saved_and_a_newer_one_is_refused(tmp_path):
    path, overrides = tmp_path / "gpus.json", {"GPU-a": GpuSettings(max_tenants=4)}
    store.save_gpus(path, overrides)
    assert store.load_gpus(path) == overrides
    path.write_text('{"version": 2}')
    with pytest.raises(UserError, match="newer gpuwarden"):
        store.load_gpus(path)


def test_runs_of_another_boot_go_and_names_follow_the_config(tmp_path):
    rules = [Rule(cgroup="/system.slice/serve.*", name="renamed")]
    registry = Registry(
        TENANTS,
        list,
        OperatorLimits(rules, Limits()),
        CgroupMounts(None),
        tmp_path,
    )
    assert [tenant.name for tenant in registry.tenants.values()] == ["renamed"]


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"\xff\x00\xfe", b"[" * 100_000, b'{"version": 0, "tenants": []}'],
    ids=["empty", "list", "binary", "deep", "version 0"],
)
def test_a_damaged_file_is_refused(tmp_path, content):
    (tmp_path / "tenants.json").write_bytes(content)
    with pytest.raises(DamagedError):
        store.load(tmp_path / "tenants.json")


def test_a_save_puts_only_new_records_in_words_and_forgets_those_that_went(tmp_path):
    path, known, (run, serve) = tmp_path / "tenants.json", {}, TENANTS
    store.save(path, TENANTS, known)
    text = known[run.id][1]
    changed = serve.model_copy(update={"override": Limits(cores=7)})
    store.save(path, [run, changed], known)
    assert store.load(path) == [run, changed] and known[run.id][1] is text
    store.save(path, [serve.model_copy(update={"override": Limits()})], known)
    assert store.load(path) == [] and known.keys() == {serve.id}
