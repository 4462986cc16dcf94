"""A cgroup that holds several people is split into parts, which divide its rule between them."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from gpuwarden.host import users
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.precedence import Layer
from gpuwarden.model.tenant import Tenant

_EACH_TENANTS_OWN = ("default", "user", "owner", "api")


def person(owner: Owner | None) -> int | None:
    """System accounts count as one, so that a service's master stays with its workers."""
    return owner.uid if owner and owner.uid and users.is_person(owner.uid) else None


def cgroup_id(cgroup: str) -> str:
    return "cg-" + hashlib.sha256(cgroup.encode()).hexdigest()[:10]


def part_id(cgroup: str, owner: Owner) -> str:
    return cgroup_id(f"{cgroup}\0{person(owner)}")


def divided(layers: Iterable[Layer], count: int) -> list[Layer]:
    """So that the parts together get what the operator gave their cgroup."""
    return [
        (source, _part_of(limits, count) if limits and source not in _EACH_TENANTS_OWN else limits)
        for source, limits in layers
    ]


def _part_of(limits: Limits, count: int) -> Limits:
    less: dict[str, Any] = {}
    for key in ("cores", "ceiling"):
        if (percent := getattr(limits, key)) not in (None, 100):
            less[key] = max(percent // count, 1)
    for key in ("memory", "memory_request"):
        if size := getattr(limits, key):
            amount = size.amount / count
            less[key] = replace(size, amount=round(amount, 4) if size.is_percent else amount // 1)
    if limits.memory:  # Its cap is lower only because another came, for which nobody is killed.
        less["on_overrun"] = "warn"
    return limits.model_copy(update=less)


class Parts:
    """The tenants that each cgroup is split into, and which of those are on each GPU."""

    def __init__(self) -> None:
        self._by_cgroup: dict[str | None, set[str]] = {}
        self._on_gpu: dict[str, set[str]] = {}
        self._split: set[str] = set()

    def add(self, tenant: Tenant) -> None:
        if tenant.cgroup and not tenant.run:
            (together := self._by_cgroup.setdefault(tenant.cgroup, set())).add(tenant.id)
            self._split |= together if len(together) > 1 else set()

    def remove(self, tenant: Tenant) -> None:
        together = self._by_cgroup.get(tenant.cgroup, set())
        together.discard(tenant.id)
        self._split -= {tenant.id, *(together if len(together) == 1 else ())}
        if not together:
            self._by_cgroup.pop(tenant.cgroup, None)

    def beside(self, tenant: Tenant) -> set[str]:
        return set() if tenant.run else self._by_cgroup.get(tenant.cgroup, set()) - {tenant.id}

    def count(self, tenant: Tenant, gpu: str | None) -> int:
        """Itself included, since it may be about to use that GPU."""
        return 1 + len(self.beside(tenant).intersection(self._on_gpu.get(gpu or "", ())))

    def follow(self, holders: Mapping[str, Collection[str]]) -> set[str]:
        """Takes the tenants on each GPU, and returns those whose count may have changed."""
        found = {
            gpu: self._split.intersection(held) for gpu, held in holders.items() if self._split
        }
        before, self._on_gpu = self._on_gpu, found
        return set() if before == found else set(self._split)
