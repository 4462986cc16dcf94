"""The limits that one source gives a tenant, and those that are in force."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    create_model,
    model_validator,
)

from gpuwarden.model.entitlement import Entitlement
from gpuwarden.model.keys import KEYS, LimitValues
from gpuwarden.model.units import Form, check_ceiling, check_request, total_memory, written
from gpuwarden.model.validation import Settings

Source = Literal["default", "user", "container", "run", "owner", "slurm", "config", "api"]


def limit_fields(*, in_json: bool = False) -> dict[str, Any]:
    """For a pydantic model. JSON has numbers of its own, and takes some forms that text cannot."""

    def checked(form: Form) -> Any:
        serializer = PlainSerializer(written, when_used="json")
        return Annotated[
            object, PlainValidator(form.parse), serializer, WithJsonSchema(form.schema)
        ]

    return {
        name: (
            checked((in_json and key.form.in_json) or key.form) | None,
            Field(None, description=key.meaning),
        )
        for name, key in KEYS.items()
    }


if TYPE_CHECKING:

    class _Fields(Settings, LimitValues): ...

else:
    _Fields = create_model("_Fields", __base__=Settings, **limit_fields())


class Limits(_Fields):
    """What one source says. A field left out falls to the next source."""

    names = tuple(KEYS)

    if TYPE_CHECKING:

        def __init__(self, **values: Any) -> None: ...

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        check_ceiling(self.cores, self.ceiling)
        check_request(self.memory_request, self.memory)
        return self


@dataclass(frozen=True, eq=False)
class EffectiveLimits(LimitValues):
    """Compared by identity: the registry makes a new one only when something has changed."""

    sources: Mapping[str, Source]  # of each limit that is set
    entitlement: Entitlement

    def memory_cap(self, card_bytes: int | None) -> int | None:
        return self.memory.on_card(card_bytes) if self.memory else None

    def requested(self, card_bytes: int | None) -> int:
        """Its memory_request, which a cap from another source may cut down."""
        request = self.memory_request.on_card(card_bytes) or 0 if self.memory_request else 0
        return min(request, self.memory_cap(card_bytes) or request)

    @property
    def extra_managed_bytes(self) -> int:
        return int(self.extra_managed_memory.amount) if self.extra_managed_memory else 0

    def charged(self, shown: Iterable[int | None], managed: Iterable[int | None]) -> int | None:
        """What counts against the cap: all that NVML shows, and managed memory beyond the grant."""
        beyond = sum(size or 0 for size in managed) - self.extra_managed_bytes
        return total_memory([*shown, max(beyond, 0)])
