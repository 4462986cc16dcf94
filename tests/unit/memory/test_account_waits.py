"""A shim's wait for a slow name service."""

import asyncio
from types import SimpleNamespace as Fake
from unittest.mock import patch

from gpuwarden.host import users
from gpuwarden.model.owner import Owner
from gpuwarden.node.account_waits import AccountWaits
from gpuwarden.node.budgets import MemoryBudget


def test_a_shim_waits_once_and_its_limits_are_published_before_it_goes_on():
    done, ada = [], Owner(uid=1001, name="ada")
    budgets = {"new": MemoryBudget(ada, None, 0, True), "known": MemoryBudget(ada, None, 0)}
    registry = Fake(tenants=budgets, refresh=lambda _: done.append("refreshed"))
    services = Fake(budgets=Fake(by_tenant=budgets), registry=registry)
    waits = AccountWaits(services, lambda _: done.append("published"))

    async def run():
        answer = asyncio.Event()
        with patch.object(users.accounts, "wait", lambda *_: answer.wait()):
            assert waits.first_try("known") is None
            over = waits.first_try("new")
            await asyncio.sleep(0)
            assert waits.first_try("new") is over and not done
            answer.set()
            await over.wait()
        assert done == ["refreshed", "published"] and waits.first_try("new") is None

    asyncio.run(run())
