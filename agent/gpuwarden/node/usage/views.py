"""What a usage report is asked, and what it answers."""

from typing import Annotated

from pydantic import BaseModel, Field, field_validator

from gpuwarden.model.labels import LONGEST_KEY
from gpuwarden.model.validation import StrictModel

ROWS, MOST_ROWS = 1000, 10_000
_WHEN = "A time ago such as 30d, a date, or an ISO 8601 time; the node's zone if it names none"
When = Annotated[str, Field(max_length=64)]


class UsageQuery(StrictModel):
    since: When = Field("30d", description=_WHEN)
    until: When | None = Field(None, description="Likewise, and not included; now if left out")
    by: str = Field("user", description="user, tenant, gpu or label:KEY")
    limit: int = Field(ROWS, ge=1, le=MOST_ROWS, description="Only so many rows, the largest")

    @field_validator("by")
    @classmethod
    def _check_grouping(cls, by: str) -> str:
        kind, _, key = by.partition(":")
        if by in ("user", "tenant", "gpu") or (kind == "label" and 0 < len(key) <= LONGEST_KEY):
            return by
        raise ValueError("give user, tenant, gpu or label:KEY, as in label:team")


class Figures(BaseModel):
    """Null is unknown: none of the time was seen."""

    gpu_hours: float | None
    booked_gpu_hours: float | None
    held_gib_hours: float | None
    idle_gib_hours: float | None
    queue_wait_hours: float
    memory_wait_hours: float | None
    energy_kwh: float | None
    unknown_hours: float = Field(description="Time on a card in which the work was not seen")
    memory_unknown_hours: float = Field(description="Time that the GiB-hours leave out")
    energy_unknown_hours: float = Field(description="Time that the energy leaves out")


class UsageRow(Figures):
    name: str = Field(description="The user, tenant, GPU's UUID or label's value")
    owner: str | None = Field(None, description="The owner's name, by user or tenant")
    uid: int | None = Field(None, description="Null for a namespace")
    index: int | None = Field(None, description="The GPU's, while the node has it")


class UsageReport(BaseModel):
    by: str
    since: float = Field(description="Seconds since the Unix epoch, rounded down to what is kept")
    until: float
    rows: list[UsageRow] = Field(description="Those that used most come first")
    truncated: bool = Field(description="There are more rows than the limit")
    rest: Figures | None = Field(description="What is in the total, but in none of the rows")
    total: Figures = Field(description="Of all the tenants that the caller may see")
    idle_energy_kwh: float | None = Field(description="Drawn by cards on which nobody worked")
    card_hours: float = Field(description="The period, times the number of cards")
    unknown_card_hours: float = Field(description="The part of that which the agent did not see")
    simulated: bool = False
