"""Ends a run for its owner."""

import signal

from gpuwarden.discovery.registry import process_of
from gpuwarden.errors import ConflictError
from gpuwarden.node.caller import Caller
from gpuwarden.node.node import Node
from gpuwarden.node.privacy import find_for


def end_run(node: Node, caller: Caller, id_or_name: str) -> str:
    """As the shell's `kill` would, so the job decides how it ends."""
    tenant = find_for(caller, id_or_name, node.services.registry.runs(), "job")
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
