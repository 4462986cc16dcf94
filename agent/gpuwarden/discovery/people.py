"""Which budget each person has."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from pydantic import ValidationError

from gpuwarden.host import users
from gpuwarden.model.budget import Budget, UserRule
from gpuwarden.model.owner import Owner

_BOUNDS = ("cores", "ceiling", "memory", "max_gpus")
_MAY_KILL = ("on_overrun", "on_idle")
# The first of each pair may not be above the second.
_PAIRS = (("cores", "ceiling"), ("memory_request", "memory"))
_PARTNER = dict(_PAIRS) | {second: first for first, second in _PAIRS}


@dataclass(frozen=True)
class People:
    everyone: Budget | None = None  # [users]
    rules: Sequence[UserRule] = ()

    @property
    def has_self_service(self) -> bool:
        return self.everyone is not None

    @property
    def has_budgets(self) -> bool:
        return self.everyone is not None or bool(self.rules)

    def budget(self, owner: Owner | None) -> Budget | None:
        """None for a system account or a namespace, and for anyone whom the config leaves out."""
        uid = owner.uid if owner and self.has_budgets else None
        if uid is None or not users.is_person(uid):
            return None
        if not self.rules:
            return self.everyone
        answered = users.accounts.is_answered(uid)  # First, since an answer may come in between.
        if (account := users.accounts.get(uid)) is None:
            if not answered:
                return self._until_known
            account = users.Account(f"uid {uid}")
        if account not in self._by_account:
            self._by_account[account] = self._budget_of(account)
        return self._by_account[account]

    @cached_property
    def _by_account(self) -> dict[users.Account, Budget | None]:
        return {}

    def _budget_of(self, account: users.Account) -> Budget | None:
        named = (rule for rule in self.rules if rule.name == account.name)
        by_group = (rule for rule in self.rules if rule.group in account.groups)
        rule = next(named, None) or next(by_group, None)
        return _filled_in(rule, self.everyone or Budget()) if rule else self.everyone

    @cached_property
    def _until_known(self) -> Budget:
        """Any rule may be theirs, so what any bounds is bounded, and nothing is killed."""
        budget = self.everyone or Budget()
        for rule in self.rules:
            # Another's ban, max_gpus = 0, would make this person's first job fail.
            bounds = Budget(**{key: getattr(rule, key) or None for key in _BOUNDS})
            budget = _filled_in(budget, bounds)
        given = budget.given()
        harmless = {key: "warn" for key in Budget.names if key in _MAY_KILL}
        return Budget(**given | {k: v for k, v in harmless.items() if given.get(k) != "swap"})


def _filled_in(budget: Budget, fallback: Budget) -> Budget:
    """A key of the fallback's that contradicts the budget takes the budget's figure."""
    given = budget.given()
    for key, value in fallback.given().items():
        if key not in given:
            given[key] = given.get(_PARTNER.get(key, key))
            with suppress(ValidationError):
                given = Budget(**given | {key: value}).given()
    return Budget(**given)
