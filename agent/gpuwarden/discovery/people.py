"""Which budget each person has."""

import grp
import os
import pwd
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwarden.model.budget import Budget, UserRule
from gpuwarden.model.owner import Owner

FIRST_PERSON = 1000


@dataclass(frozen=True)
class People:
    everyone: Budget | None = None  # [users]
    rules: Sequence[UserRule] = ()

    @property
    def has_self_service(self) -> bool:
        return self.everyone is not None

    def budget(self, owner: Owner | None) -> Budget | None:
        """None for a system account or a namespace, and for anyone whom the config leaves out."""
        if owner is None or owner.uid is None or owner.uid < FIRST_PERSON:
            return None
        rule = next((rule for rule in self.rules if _matches(rule, owner)), None)
        if rule is None:
            return self.everyone
        return Budget(**(self.everyone.given() if self.everyone else {}) | rule.given())


def _matches(rule: UserRule, owner: Owner) -> bool:
    if rule.group is None:
        return rule.name == owner.name
    try:
        groups = os.getgrouplist(owner.name, pwd.getpwnam(owner.name).pw_gid)
        return grp.getgrnam(rule.group).gr_gid in groups
    except KeyError:
        return False
