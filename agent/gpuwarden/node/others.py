"""Another user's tenant. It has a tenant's fields, and each is null unless it is listed here."""

from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from gpuwarden.model.owner import Owner
from gpuwarden.model.units import total_memory
from gpuwarden.node.views import LimitsView, ProcessView, TenantView, UsageView


def _only(model: type[BaseModel], *shown: str, **replaced: Any) -> Any:
    fields: dict[str, Any] = {
        name: (field.annotation, ...) if name in shown else (None, None)
        for name, field in model.model_fields.items()
    }
    return create_model(f"Others{model.__name__}", **fields | replaced)


_PROCESS, _USE = ("pid", "name", "memory_bytes", "instances"), ("uuid", "index", "instances")
_Limits = _only(LimitsView, sources=(dict[str, str], {}))
_Process = _only(ProcessView, *_PROCESS)
_Usage = _only(
    UsageView,
    *_USE,
    "usage",
    "memory_bytes",
    limits=(_Limits, _Limits()),
    enforcement=(Literal["hidden"], "hidden"),
    reason=(str, "another user's"),
    processes=(list[_Process], ...),  # type: ignore[valid-type]
)
OthersTenant = _only(
    TenantView,
    "id",
    name=(str, Field(description="That of its first process")),
    owner=(Owner | None, ...),
    redacted=(Literal[True], True),
    limits=(_Limits, _Limits()),
    gpu_limits=(dict[str, _Limits], {}),  # type: ignore[valid-type]
    gpus=(list[_Usage], ...),  # type: ignore[valid-type]
)


class TenantList(BaseModel):
    tenants: list[TenantView | OthersTenant]  # type: ignore[valid-type]


def seen_by_others(view: TenantView) -> BaseModel | None:
    """None if it has no process on a GPU."""
    uses = [
        _Usage(
            **use.model_dump(include={*_USE, "usage"}),
            memory_bytes=total_memory([process.memory_bytes for process in use.processes]),
            processes=[process.model_dump(include=set(_PROCESS)) for process in use.processes],
        )
        for use in view.gpus
        if use.processes
    ]
    if not uses:
        return None
    owner = view.owner if view.owner and view.owner.uid is not None else None  # not a namespace
    seen: BaseModel = OthersTenant(
        id=view.id, name=uses[0].processes[0].name, owner=owner, gpus=uses
    )
    return seen
