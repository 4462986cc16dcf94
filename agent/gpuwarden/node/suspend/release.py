"""Resumes every suspended tenant: by the agent if it answers, and otherwise from its file."""

import asyncio
from collections.abc import Iterator

from gpuwarden.client import Client, tenant_path
from gpuwarden.enforce.checkpoint.link import Checkpointer
from gpuwarden.errors import UserError
from gpuwarden.host.paths import Paths
from gpuwarden.node.stored import suspensions
from gpuwarden.node.stored.files import DamagedError
from gpuwarden.node.stored.suspensions import Suspension
from gpuwarden.sim import Simulator

AGENT_PATIENCE = 3.0


def resume_all(paths: Paths) -> Iterator[tuple[str, str | None]]:
    """Yields each one's name, and why it does not run yet, if it does not."""
    try:
        records = suspensions.load(path := paths.state / suspensions.FILE_NAME)
    except DamagedError as error:
        raise UserError(f"{path} {error}, so no suspended tenant was resumed") from None
    has_agent = bool(records) and _answers(paths)
    for tenant_id, record in records.items():
        try:
            if has_agent:
                route = f"{tenant_path(tenant_id)}/resume"
                obstacle = Client(paths.api_socket).request("POST", route)["obstacle"]
            else:
                obstacle = None
                asyncio.run(_restore(paths, record))
                left = {k: v for k, v in suspensions.load(path).items() if k != tenant_id}
                suspensions.save(path, left)
        except UserError as error:
            obstacle = str(error)
        yield record.name, obstacle


def _answers(paths: Paths) -> bool:
    try:
        Client(paths.api_socket, AGENT_PATIENCE).request("GET", "/healthz")
    except UserError:
        return False
    return True


async def _restore(paths: Paths, record: Suspension) -> None:
    """With no agent, those that were swapped out wake by themselves."""
    if sizes := record.by("checkpoint"):
        simulation = Simulator(paths.simulator).environment() if record.simulated else {}
        checkpointer = Checkpointer(paths.state / suspensions.LOCK_NAME, simulation)
        async with checkpointer.child(sizes) as take:
            await take("restore")
