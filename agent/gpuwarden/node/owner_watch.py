"""Makes names and limits follow the accounts, and the parts of a cgroup as they come and go."""

import asyncio
import math

from gpuwarden.discovery.people import People
from gpuwarden.host import users
from gpuwarden.model.budget import UserRule
from gpuwarden.node.node import Node

INTERVAL = 0.2
MOST_NAMED = 5


class OwnerWatch:
    def __init__(self, node: Node) -> None:
        self._node, self._registry = node, node.services.registry
        self._revision = -1

    async def run(self) -> None:
        checked: People | None = None
        checking: asyncio.Task[None] | None = None
        try:
            while True:
                if (people := self._registry.operator.people) is not checked:
                    if checking:
                        checking.cancel()
                    checked, checking = people, asyncio.create_task(self._check_rules(people))
                self.follow()
                await asyncio.sleep(INTERVAL)
        finally:
            if checking:
                checking.cancel()

    def follow(self) -> None:
        registry = self._registry
        holders = {card.identity.uuid: card.holders for card in self._node.cards if card.identity}
        changed = registry.parts.follow(holders)
        if (revision := users.revision()) != self._revision:
            self._revision = revision
            changed |= {t.id for t in registry.tenants.values() if t.owner and t.owner.uid}
        # The memory watch takes a lowered cap as a reason to drain, and never to kill.
        for tenant_id in changed:
            registry.refresh(tenant_id)
            self._node.publish_limits(tenant_id)

    async def _check_rules(self, people: People) -> None:
        flaws = [
            f"user[{number}] ({flaw})"
            for number, rule in enumerate(people.rules)
            if (flaw := await _flaw_of(rule))
        ]
        if flaws:
            more = f" and {len(flaws) - MOST_NAMED} more" * (len(flaws) > MOST_NAMED)
            listed = ", ".join(flaws[:MOST_NAMED]) + more
            message = f"{len(flaws)} rule(s) name nobody: {listed}; compare them with `getent`"
            self._node.services.events.record("rule_unused", message)


async def _flaw_of(rule: UserRule) -> str | None:
    if rule.name is None:
        gid = await users.gids.wait(rule.group or "", math.inf)
        return f"no group is called {rule.group!r}" if gid is None else None
    uid = await users.uids.wait(rule.name, math.inf)
    account = None if uid is None else await users.accounts.wait(uid, math.inf)
    if uid is None or account is None:
        return f"no account is called {rule.name!r}"
    if account.name != rule.name:
        return f"the account's own name is {account.name!r}"
    return None if users.is_person(uid) else f"{rule.name!r} is a system account"
