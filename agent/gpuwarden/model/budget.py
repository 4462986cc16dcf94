"""What one person may use, and the config's rules that say so."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from gpuwarden.model.limits import Limits
from gpuwarden.model.validation import NOT_BOOLEAN, Name

# These cover all of a person's tenants on a card together. The others apply to each tenant.
POOLED_KEYS = ("cores", "memory", "weight", "priority", "ceiling", "policy")


class Budget(Limits):
    names = (*Limits.names, "max_gpus")

    max_gpus: Annotated[int, NOT_BOOLEAN, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _check_no_request(self) -> Self:
        if self.memory_request is not None:
            raise ValueError(
                "a budget takes no memory_request, since memory is reserved for a tenant and not "
                "for a person; set it in [default] or a [[tenant]] rule, or with `run`"
            )
        return self

    @property
    def pooled(self) -> Limits:
        return Limits(**{key: getattr(self, key) for key in POOLED_KEYS})

    @property
    def for_each_tenant(self) -> Limits:
        return Limits(**{key: getattr(self, key) for key in Limits.names if key not in POOLED_KEYS})


class UserRule(Budget):
    """Each person that it matches gets a budget of their own. A key left out comes from [users]."""

    name: Name | None = None
    group: Name | None = None

    @model_validator(mode="after")
    def _check_selector(self) -> Self:
        if (self.name is None) == (self.group is None):
            raise ValueError("give exactly one of name and group")
        return self
