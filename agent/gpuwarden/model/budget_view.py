"""What the API reports of a budget."""

from typing import Any

from pydantic import BaseModel, Field

from gpuwarden.model.owner import Owner


class BudgetUseView(BaseModel):
    """All of one person's tenants on one GPU."""

    index: int
    tenants: int
    usage: float | None = Field(description="Percent of the GPU's time, over the last seconds")
    memory_bytes: int | None = Field(description="As each tenant's is counted against its cap")
    memory_limit_bytes: int | None
    memory_draining_from_bytes: int | None = Field(
        description="Their peak, while they hold more than the budget but were not seen to take it"
    )


class BudgetView(BaseModel):
    owner: Owner
    limits: dict[str, Any] = Field(description="The keys that the config gives them, as written")
    gpus: list[BudgetUseView] = Field(description="Those on which they hold memory")
    gpus_over: int = Field(description="How many more cards than max_gpus they are on")
