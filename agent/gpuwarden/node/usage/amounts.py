"""What is counted, whose it is, and the hours and days that it is counted in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from time import localtime
from typing import NamedTuple, Self

from gpuwarden.model.labels import as_text
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import PodRef, Tenant

HOUR, DAY = 3600, 86400
# These stand in place of an owner's key.
CARDS, NO_OWNER = "", "?"


@dataclass(slots=True)
class Amounts:
    """Seconds, GiB-seconds and joules. The order is that of the stored columns."""

    used: float = 0.0
    booked: float = 0.0
    held: float = 0.0
    held_idle: float = 0.0
    queued: float = 0.0
    memory_wait: float = 0.0
    energy: float = 0.0
    present: float = 0.0  # on a card, whether seen or not
    unknown: float = 0.0  # the part of `present` in which its work was not seen
    memory_unknown: float = 0.0
    energy_unknown: float = 0.0

    @classmethod
    def unseen(cls, seconds: float) -> Self:
        return cls(present=seconds, unknown=seconds, memory_unknown=seconds, energy_unknown=seconds)

    def add(self, other: "Amounts") -> None:
        for name in COLUMNS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


COLUMNS = tuple(field.name for field in fields(Amounts))


class Account(NamedTuple):
    """A tenant on a card. One with no tenant counts only in its owner's and its card's totals."""

    owner: str  # its key
    owner_name: str = ""
    gpu: str | None = None
    tenant: str | None = None
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_owner(cls, owner: Owner | None, gpu: str | None, tenant: str | None) -> Self:
        key, name = (owner.key, owner.name) if owner else (NO_OWNER, "")
        return cls(as_text(key), as_text(name), gpu, tenant and as_text(tenant))

    @classmethod
    def of(cls, tenant: Tenant, gpu: str | None) -> Self:
        name = f"{tenant.pod.namespace}/{tenant.name}" if tenant.pod else tenant.name
        labels = tuple(tenant.container.labels.items()) if tenant.container else ()
        return cls.of_owner(tenant.owner, gpu, name)._replace(labels=labels)

    @classmethod
    def of_pod(cls, pod: PodRef, labels: Mapping[str, str], gpu: str) -> Self:
        account = cls.of_owner(Owner(name=pod.namespace), gpu, f"{pod.namespace}/{pod.name}")
        return account._replace(labels=tuple(labels.items()))


def hour_of(time: float) -> int:
    """Hours are the node's own, so that they add up to its days where the offset is 5:30."""
    return int(time - (time + localtime(time).tm_gmtoff) % HOUR)


def day_of(time: float) -> int:
    midnight = datetime.fromtimestamp(time).replace(hour=0, minute=0, second=0, microsecond=0)
    return int(midnight.replace(fold=0).timestamp())


def by_hour(start: float, seconds: float) -> Iterator[tuple[int, float]]:
    """Each hour that a span touches, and how many of its seconds lie there."""
    end = start + seconds
    while start < end:
        hour = hour_of(start)
        yield hour, min(hour + HOUR, end) - start
        start = hour + HOUR
