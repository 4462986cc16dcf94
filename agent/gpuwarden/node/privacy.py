"""What a user is shown of others: no more than ps and nvidia-smi would show."""

import re
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from gpuwarden.discovery.registry import SHORTEST_CONTAINER_ID, Registry
from gpuwarden.errors import ConflictError, NotFoundError
from gpuwarden.model.event import Event, EventKind
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.caller import Caller

ABOUT_THE_CARDS: tuple[EventKind, ...] = ("xid", "gpu_problem", "gpu_recovered")
MOUNTS_FRESH_FOR = 10
_HIDEPID = re.compile(rb"^\S+ /proc proc \S*\bhidepid=(?!0|off)", re.MULTILINE)


def find_tenant(caller: Caller, registry: Registry, id_or_name: str) -> Tenant:
    """To a user, another's tenant is not there, so no name of theirs can be guessed."""
    if caller.role != "user":
        return registry.find(id_or_name)
    own = [tenant for tenant in registry.tenants.values() if caller.owns(tenant.owner)]
    found = [t for t in own if t.id == id_or_name] or [t for t in own if t.name == id_or_name]
    if not found and len(id_or_name) >= SHORTEST_CONTAINER_ID:
        found = [t for t in own if t.container and t.container.id.startswith(id_or_name)]
    if not found:
        raise NotFoundError(f"no tenant of yours is called {id_or_name!r}; see `gpuwarden status`")
    if len(found) > 1:
        ids = ", ".join(tenant.id for tenant in found)
        raise ConflictError(f"several tenants are called {id_or_name!r}; use an id: {ids}")
    return found[0]


def mention(tenant: Tenant, registry: Registry, *, quoted: bool = True) -> str:
    """A tenant's name, for a message about another tenant, whose owner may read it."""
    if registry.operator.people.has_self_service:
        return f"tenant {tenant.id}"
    return repr(tenant.name) if quoted else tenant.name


def may_read(caller: Caller, event: Event) -> bool:
    return caller.may_see(event.owner) or (event.kind in ABOUT_THE_CARDS and not event.tenant_id)


def problems_for(caller: Caller, problems: Sequence[str]) -> list[str]:
    """The agent's problems can quote any tenant, container or file."""
    if caller.role != "user" or not problems:
        return list(problems)
    return ["the agent cannot do all of its job; ask an operator to run `gpuwarden doctor`"]


def ps_shows_others() -> bool:
    return _ps_shows_others(time.monotonic() // MOUNTS_FRESH_FOR)


@lru_cache(1)
def _ps_shows_others(_period: float) -> bool:
    return not _HIDEPID.search(Path("/proc/self/mounts").read_bytes())
