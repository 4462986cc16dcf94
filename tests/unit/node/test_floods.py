"""One person's many tenants leave the node's own bounds to others."""

import asyncio
import os
from types import SimpleNamespace as Stub

import pytest

from gpuwarden.discovery import registry as registry_module
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.registry import Registry
from gpuwarden.errors import ConflictError
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.procfs import Process, boot_id, find_process
from gpuwarden.host.trouble import Trouble
from gpuwarden.model.budget import Budget
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Run, Tenant
from gpuwarden.node import shim_ration


def tenant(name: str, uid: int = 51001) -> Tenant:
    return Tenant(id=name, name=name, cgroup=f"/{name}", owner=Owner(uid=uid, name=str(uid)))


def test_only_runs_count_against_the_most_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(registry_module, "MOST_RUNS", 1)
    operator = OperatorLimits([], Limits())
    registry = Registry([tenant("a"), tenant("b")], list, operator, CgroupMounts(None), tmp_path)
    me = find_process(os.getpid())
    run = Run(boot_id=boot_id(), pid=me.pid, start_ticks=me.start_ticks, limits=Limits())
    asyncio.run(registry.start_run(run, None, "x", lambda _: None))
    with pytest.raises(ConflictError, match="already has 1 runs"):
        asyncio.run(registry.start_run(run, None, "x", lambda _: None))


def test_a_person_gets_pages_for_only_so_many_tenants(monkeypatch):
    monkeypatch.setattr(shim_ration, "MOST_TENANTS_EACH", 2)
    tenants = [*map(tenant, "abc"), tenant("another's", 51002)]
    services = Stub(
        registry=Stub(tenants={each.id: each for each in tenants}, budget=lambda _: Budget()),
        shim_server=Stub(
            slot_tables=dict.fromkeys("ab", Stub(assigned={})),
            is_gated=lambda *_: False,
            trouble=Trouble(),
        ),
    )
    for name in ("a", "another's"):
        shim_ration.check_ration(services, Process(1, 0), name)
    with pytest.raises(ConnectionRefusedError):
        shim_ration.check_ration(services, Process(1, 0), "c")
    assert "uid 51001 has 2 tenants" in services.shim_server.trouble.current()
