"""Which tenant or waiting job an id or a name means."""

from collections.abc import Collection
from typing import Protocol, TypeVar

from gpuwarden.errors import ConflictError, NotFoundError
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant

SHORTEST_CONTAINER_ID = 12


class Findable(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str | None: ...

    @property
    def owner(self) -> Owner | None: ...


Found = TypeVar("Found", bound=Findable)


def find_among(id_or_name: str, among: Collection[Found], what: str, whose: str = "") -> Found:
    """By id, then by name, then by namespace and name, then by the start of a container's id."""
    found = [each for each in among if each.id == id_or_name]
    found = found or [each for each in among if each.name == id_or_name]
    found = found or [each for each in among if id_or_name in _full_names(each)]
    if not found and len(id_or_name) >= SHORTEST_CONTAINER_ID:
        found = [each for each in among if _container_id(each).startswith(id_or_name)]
    if not found:
        lists = "`gpuwarden queue` and " * (what == "job") + "`gpuwarden status`"
        raise NotFoundError(f"no {what}{whose} is called {id_or_name!r}; see {lists}")
    if len(found) > 1:
        full = {name for each in found for name in _full_names(each)[:1]}
        if len(full) == len(found):
            choices = ", ".join(sorted(full))
            raise ConflictError(f"several {what}s are called {id_or_name!r}; use one of {choices}")
        ids = ", ".join(each.id for each in found)
        raise ConflictError(f"several {what}s are called {id_or_name!r}; use an id: {ids}")
    return found[0]


def _full_names(each: Findable) -> tuple[str, ...]:
    return each.pod.names(each.name) if isinstance(each, Tenant) and each.pod else ()


def _container_id(each: Findable) -> str:
    return each.container.id if isinstance(each, Tenant) and each.container else ""
