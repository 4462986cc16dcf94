"""The bodies and query strings of requests, and the answers that are not views of the node."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    create_model,
    model_validator,
)

from gpuwarden.model.gpu_settings import GpuSettings
from gpuwarden.model.limits import Limits, limit_fields
from gpuwarden.model.validation import StrictModel

GPU_HELP = "A GPU's UUID or index; every GPU if left out"
FORCE_HELP = "Accept a memory cap below current use, and treat that as an overrun"
DRAIN_HELP = "Accept a memory cap below current use, and refuse allocations until it is met"


if TYPE_CHECKING:
    JsonLimits = Limits
else:
    JsonLimits = create_model("JsonLimits", __base__=Limits, **limit_fields(in_json=True))


class LimitsPatch(JsonLimits):
    """Fields that are left out stay as they are. Null drops that field's override."""

    model_config = ConfigDict(
        json_schema_extra={"anyOf": [{"required": [name]} for name in Limits.model_fields]}
    )

    gpu: Annotated[str, Field(max_length=128)] | StrictInt | None = Field(
        None, description=GPU_HELP
    )
    force: StrictBool = Field(False, description=FORCE_HELP)
    drain: StrictBool = Field(False, description=DRAIN_HELP)

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.model_fields_set & Limits.model_fields.keys():
            raise ValueError(f"nothing to change; give one of {', '.join(Limits.model_fields)}")
        return self


class GpuPatch(GpuSettings):
    """Fields that are left out stay as they are. Null drops that field's override."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError(
                f"nothing to change; give one of {', '.join(GpuSettings.model_fields)}"
            )
        return self


class NoQuery(StrictModel):
    pass


class PatchQuery(StrictModel):
    force: bool = Field(False, description=FORCE_HELP)
    drain: bool = Field(False, description=DRAIN_HELP)


class DeleteQuery(PatchQuery):
    gpu: Annotated[str, Field(max_length=128)] | None = Field(None, description=GPU_HELP)


class EventsQuery(StrictModel):
    after: int = Field(0, ge=0, description="Only events with a higher sequence number")
    tenant: str | None = Field(None, description="Only this tenant's, by id or name")
    last: int | None = Field(None, ge=1, description="Only so many, the newest")


class HistoryQuery(StrictModel):
    points: int | None = Field(None, ge=1, description="Only so many of each series, the newest")
    tenant: str | None = Field(None, description="Only this tenant's, by id or name")


class ReloadQuery(StrictModel):
    force: bool = Field(False, description=FORCE_HELP)


class Reloaded(BaseModel):
    need_restart: list[str] = Field(description="Changed sections that a reload does not take up")


class Problem(BaseModel):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
