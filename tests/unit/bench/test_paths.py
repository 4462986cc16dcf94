"""What the paths that the simulator lacks would give a tenant."""

from types import SimpleNamespace

import pytest

from gpuwarden.bench.experiment.spec import Experiment, Peer, Tenant
from gpuwarden.bench.harness.processes import BenchError, UnavailableError
from gpuwarden.bench.running import peers
from gpuwarden.bench.running.paths import GateUnderMps, Mig, UnderMps, Warden
from gpuwarden.bench.running.peers import UnderPeer

EXPERIMENT = Experiment(
    name="e",
    tenant=[
        {"name": "server", "load": "requests", "priority": "high"},
        {"name": "batch", "load": "steady", "cores_without_priority": 30},
    ],
)


@pytest.fixture
def site(tmp_path):
    card = SimpleNamespace(index=0, uuid="GPU-1", total_mib=lambda: 8000)
    return SimpleNamespace(card=card, mig_card=card, scratch=tmp_path, environment={})


def variables(path):
    return [path.launch(EXPERIMENT, each, each.name).variables for each in EXPERIMENT.tenant]


def peer(name, site):
    (library := site.scratch / "peer.so").touch()
    return UnderPeer(Peer(name=name, library=str(library)), site)


def test_mps_limits_and_lowers_only_the_lower_tenant(site):
    server, batch = variables(UnderMps("mps", site))
    assert server["CUDA_MPS_PIPE_DIRECTORY"].startswith(str(site.scratch))
    assert batch == server | {
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "30",
        "CUDA_MPS_CLIENT_PRIORITY": "1",
    }
    assert len(batch) == len(server) + 2


def test_under_the_gate_mps_sets_no_limit(site):
    path = GateUnderMps("gate-mps", site, None)
    server, batch = (path.launch(EXPERIMENT, each, each.name) for each in EXPERIMENT.tenant)
    assert server.variables == batch.variables
    assert batch.variables["CUDA_MPS_PIPE_DIRECTORY"].startswith(str(site.scratch))
    assert "high" in server.prefix and "--cores" not in batch.prefix


def test_each_tenant_needs_a_mig_instance_of_its_own(site):
    instances = [("MIG-a", "3g")]
    site.card.mig_instances = lambda: instances
    path = Mig("mig", site)
    with pytest.raises(UnavailableError, match="has 1 MIG instance; create 2"):
        path.require(EXPERIMENT)
    instances.append(("MIG-b", "2g"))
    path.require(EXPERIMENT)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in variables(path)] == ["MIG-a", "MIG-b"]


@pytest.mark.parametrize(
    ("name", "limit"), [("hami-core", "CUDA_DEVICE_SM_LIMIT"), ("vgpu-manager", "CUDA_CORE_LIMIT")]
)
def test_a_peer_limits_only_a_tenant_with_a_share(site, name, limit):
    server, batch = variables(peer(name, site))
    assert limit not in server and batch[limit] == "30"
    assert not any("{" in value for value in batch.values())


def test_hami_cores_tenants_do_not_share_a_cache(site):
    caches = {
        each["CUDA_DEVICE_MEMORY_SHARED_CACHE"] for each in variables(peer("hami-core", site))
    }
    assert len(caches) == 2


def test_a_peer_that_says_it_gave_up_fails_the_run(site, monkeypatch):
    path, log = peer("hami-core", site), site.scratch / "log"
    worker = SimpleNamespace(log=log, process=None)
    monkeypatch.setattr(peers, "has_loaded", lambda *_: True)
    running = [(EXPERIMENT.tenant[1], worker)]
    log.write_text("Initialized\n")
    assert path.inspect(running) == []
    log.write_text("Initialized\nSET_TASK_PID FAILED\n")
    with pytest.raises(BenchError, match="gave up limiting batch"):
        path.inspect(running)


def test_a_tenant_that_ran_outside_mps_fails_the_run(site):
    path = UnderMps("mps", site)
    path.mps = SimpleNamespace(clients=lambda: [7])
    server, batch = ((tenant, None) for tenant in EXPERIMENT.tenant)
    command = Tenant(name="c", load="command", command=["job"]), None
    assert path.inspect([server]) == []
    assert path.inspect([server, command]) == [("failure", "MPS listed 1 clients for 2 tenants")]
    with pytest.raises(BenchError, match="ran without it"):
        path.inspect([server, batch])


def test_only_a_tenant_with_swap_gets_each_paths_way_of_moving_memory(site):
    swaps = {"plain": False, "moving": True, "other": True}
    models = Experiment(
        name="e", tenant=[Tenant(name=n, load="model", swap=swap) for n, swap in swaps.items()]
    )
    plain, moving, _ = models.tenant
    gate, vgpu = Warden("gate", site, None), peer("vgpu-manager", site)
    assert "--swap" in gate.launch(models, moving, "m").prefix
    assert "--swap" not in gate.launch(models, plain, "m").prefix
    with_swap, without = (
        {k: v for k, v in vgpu.launch(models, t, t.name).variables.items() if "_MEM_" in k}
        for t in (moving, plain)
    )
    assert not without and with_swap == {
        "CUDA_MEM_OVERSOLD": "true",
        "CUDA_MEM_LIMIT": "8000m",
        "CUDA_MEM_RATIO": "2",
    }
