"""What a user is shown of others: no more than ps and nvidia-smi would show."""

import re
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from gpuwarden.discovery.lookup import Found, find_among
from gpuwarden.discovery.registry import Registry
from gpuwarden.model.event import Event, EventKind
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.caller import Caller
from gpuwarden.node.views import GpuView

ABOUT_THE_CARDS: tuple[EventKind, ...] = ("xid", "gpu_problem", "gpu_recovered")
MOUNTS_FRESH_FOR = 10
_HIDEPID = re.compile(rb"^\S+ /proc proc \S*\bhidepid=(?!0|off)", re.MULTILINE)


def find_for(caller: Caller, id_or_name: str, among: Iterable[Found], what: str) -> Found:
    """To a user, what is another's is not there, so no name of theirs can be guessed."""
    seen = [each for each in among if caller.may_see(each.owner)]
    return find_among(id_or_name, seen, what, " of yours" * (caller.role == "user"))


def find_tenant(caller: Caller, registry: Registry, id_or_name: str) -> Tenant:
    return find_for(caller, id_or_name, registry.tenants.values(), "tenant")


def may_list(caller: Caller, owner: Owner | None) -> bool:
    """Whether ps would show the caller that owner's processes."""
    return caller.may_see(owner) or ps_shows_others()


def mention(tenant: Tenant, registry: Registry, *, quoted: bool = True) -> str:
    """A tenant's name, for a message about another tenant, whose owner may read it."""
    if registry.operator.people.has_self_service:
        return f"tenant {tenant.id}"
    return repr(tenant.name) if quoted else tenant.name


def may_read(caller: Caller, event: Event) -> bool:
    return caller.may_see(event.owner) or (event.kind in ABOUT_THE_CARDS and not event.tenant_id)


def gpu_for(caller: Caller, view: GpuView) -> GpuView:
    """A leftover's process is gone, and with it the proof of whose it was."""
    return view if may_list(caller, None) else view.model_copy(update={"leftovers": []})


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
