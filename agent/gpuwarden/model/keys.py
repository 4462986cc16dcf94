"""Every limit that a tenant can have.

Each is declared once, here. Its config key, flag, label, annotation, API field and row in the
manual follow from that. Only the standard library is used, so that commands start quickly.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from gpuwarden.model import units
from gpuwarden.model.entitlement import Policy, Priority
from gpuwarden.model.units import Size

OverrunAction = Literal["kill", "term", "warn"]
IdleAction = Literal["term", "swap", "warn"]  # from the harshest to the mildest


@dataclass(frozen=True)
class Key:
    meaning: str  # for its flag, the API's document and the manual
    form: units.Form
    tenant_may_set: bool  # by a label or annotation, and not only through the config or the API
    default: Any = None
    counts_as: Any = None  # where it is not set and has no default, for bounding a pod's requests


def _limit(key: Key) -> Any:
    return field(default=key.default, metadata={"key": key})


@dataclass(frozen=True, eq=False, kw_only=True)
class LimitValues:
    cores: int | None = _limit(
        Key(
            "Its share of each GPU's time, from 1 to 100, which is no limit.",
            units.percentage(units.parse_cores),
            tenant_may_set=True,
        )
    )
    memory: Size | None = _limit(
        Key(
            "Its memory cap on each GPU, contexts included: 8Gi, 20000Mi, 25%, or 100% for no cap.",
            units.SIZE,
            tenant_may_set=True,
        )
    )
    memory_request: Size | None = _limit(
        Key(
            "The memory on each GPU that it books, up to its cap. That much is never swapped out, "
            "and no neighbour with the shim can take it.",
            units.SIZE,
            tenant_may_set=True,
        )
    )
    swap: bool | None = _limit(
        Key(
            "Whether its memory may move to the host when a neighbour needs the room.",
            units.SWITCH,
            tenant_may_set=True,
        )
    )
    extra_managed_memory: Size | None = _limit(
        Key(
            "Managed memory on each GPU that does not count against its cap, such as 32Gi. "
            "It can crowd a neighbour.",
            units.AMOUNT,
            tenant_may_set=False,
        )
    )
    on_overrun: OverrunAction = _limit(
        Key(
            "What to do about growth past the cap that no shim refused: kill, send SIGTERM first, "
            "or only record an event.",
            units.one_of(*get_args(OverrunAction)),
            tenant_may_set=False,
            default="kill",
        )
    )
    grace_seconds: float = _limit(
        Key(
            "The time from SIGTERM to the kill, from 0 to 3600. A tenant that gets back under its "
            "cap is spared.",
            units.SECONDS,
            tenant_may_set=False,
            default=10.0,
        )
    )
    idle_after: str | None = _limit(
        Key(
            "How long it may hold memory with no GPU work before on_idle applies: 90s, 30m, 2h "
            "or 1d.",
            units.DURATION,
            tenant_may_set=False,
        )
    )
    on_idle: IdleAction = _limit(
        Key(
            "What to do after idle_after: end its processes after a notice, move its memory to "
            "the host, or only tell its owner. The second also turns swap on.",
            units.one_of(*get_args(IdleAction)),
            tenant_may_set=False,
            default="warn",
        )
    )
    weight: int | None = _limit(
        Key(
            "Its part of the time that no share claims, from 1 to 99999.",
            units.WEIGHT,
            tenant_may_set=True,
            counts_as=1,
        )
    )
    priority: Priority | None = _limit(
        Key(
            "Lower tenants give way while a higher one has work.",
            units.one_of(*Priority),
            tenant_may_set=True,
            counts_as=Priority.NORMAL,
        )
    )
    ceiling: int | None = _limit(
        Key(
            "The most that it may use by borrowing or by weight, from 1 to 100.",
            units.percentage(units.parse_ceiling),
            tenant_may_set=True,
        )
    )
    policy: Policy | None = _limit(
        Key(
            "Its own policy, in place of the GPU's.",
            units.one_of(*Policy),
            tenant_may_set=True,
        )
    )

    @property
    def share(self) -> float | None:
        return None if self.cores in (None, 100) else self.cores / 100


KEYS: Mapping[str, Key] = {each.name: each.metadata["key"] for each in fields(LimitValues)}
TENANTS_KEYS = tuple(name for name, key in KEYS.items() if key.tenant_may_set)
