"""Finds the job that a caller means, and ends a run for its owner."""

import signal
from collections.abc import Sequence
from typing import TypeVar

from gpuwarden.discovery.registry import process_of
from gpuwarden.errors import ConflictError, ForbiddenError, NotFoundError
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.caller import Caller
from gpuwarden.node.node import Node
from gpuwarden.node.queue.entries import Entry

Named = TypeVar("Named", Entry, Tenant)


def end_run(node: Node, caller: Caller, id_or_name: str) -> str:
    """As the shell's `kill` would, so the job decides how it ends."""
    tenant = find_job(caller, id_or_name, node.services.registry.runs())
    assert tenant.run
    if node.suspender.is_suspended(tenant.id):
        raise ConflictError(f"{tenant.name!r} is suspended; resume it first")
    caller.confirm()
    try:
        for number in (signal.SIGTERM, signal.SIGCONT):
            process_of(tenant.run).send_signal(number)
    except ProcessLookupError:
        if number is signal.SIGTERM:
            raise ConflictError(
                f"the `run` of {tenant.name!r} has exited; `gpuwarden status` lists any "
                "processes that it left"
            ) from None
    node.services.events.record("run_cancelled", "sent SIGTERM", tenant, caller=caller.name)
    return tenant.id


def find_job(caller: Caller, id_or_name: str, jobs: Sequence[Named]) -> Named:
    """A name means the caller's own job first, and never one that they may not see."""
    named = [job for job in jobs if job.name == id_or_name and caller.may_see(job.owner)]
    own = [job for job in named if caller.owns(job.owner)]
    found = [job for job in jobs if job.id == id_or_name] or own or named
    if not found:
        raise NotFoundError(
            f"no job is called {id_or_name!r}; see `gpuwarden queue` and `gpuwarden status`"
        )
    if len(found) > 1:
        ids = ", ".join(job.id for job in found)
        raise ConflictError(f"several jobs are called {id_or_name!r}; use an id: {ids}")
    if not caller.may_change(found[0].owner):
        raise ForbiddenError(f"{id_or_name!r} is not yours to cancel")
    return found[0]
