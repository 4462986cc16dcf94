"""The bases of what is read from a config, a request or a stored file."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


NOT_BOOLEAN = BeforeValidator(_not_boolean)
Name = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^\x00]*$")]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Settings(StrictModel):
    """Fields that one source may give or leave out."""

    names: ClassVar[tuple[str, ...]]  # of those fields. A subclass may have others beside them.

    def given(self) -> dict[str, Any]:
        values = vars(self)
        return {name: values[name] for name in self.names if values[name] is not None}

    def described(self) -> str:
        pairs = (
            f"{name} {value}".lower() if isinstance(value, bool) else f"{name} {value}"
            for name, value in self.given().items()
        )
        return ", ".join(pairs) or "none"

    def patched(self, patch: "Settings") -> Self:
        """Fields named in the patch replace ours; an explicit null removes one."""
        named = patch.model_fields_set.intersection(self.names)
        return type(self)(**self.given() | {name: getattr(patch, name) for name in named})


def explain(error: ValidationError, most: int = 3) -> str:
    """One line that names each bad key and what is wrong with it."""
    parts = []
    for problem in error.errors()[:most]:
        key = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:60]}" for p in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            message = "unknown key"
        elif "or instance of" in message:  # Pydantic's own words name a class of ours.
            message = "Input should be one table of keys and values"
        parts.append(f"{key.lstrip('.')}: {message}" if key else message)
    if error.error_count() > most:
        parts.append(f"and {error.error_count() - most} more")
    return "; ".join(parts)
