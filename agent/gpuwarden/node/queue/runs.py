"""Makes a tenant of a `gpuwarden run`."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from gpuwarden.errors import ForbiddenError
from gpuwarden.host.procfs import boot_id
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Run, Tenant
from gpuwarden.node.admission import Admission
from gpuwarden.node.caller import Caller
from gpuwarden.node.limited_caller import refuse_limited_caller
from gpuwarden.node.node import Node
from gpuwarden.node.visibility import Visibility


class Runs:
    def __init__(self, node: Node, path: Path, used_lately: Callable[[Owner], float]) -> None:
        self._services = node.services
        self._admission = Admission(node.services.sharing, node.services.registry)

    async def run(self) -> None:
        await asyncio.Event().wait()

    async def start_run(
        self, caller: Caller, name: str | None, command: str, limits: Limits
    ) -> Tenant:
        if (process := caller.process) is None:
            raise ForbiddenError("a run starts over the Unix socket, in the agent's PID namespace")
        # Even root: the job would leave those limits behind.
        refuse_limited_caller(self._services, process)
        try:
            process.send_signal(0)
        except PermissionError:
            raise ForbiddenError(
                "the agent cannot limit this user's jobs; run it as root"
            ) from None
        visibility = await asyncio.to_thread(Visibility.of, process)
        run = Run(
            boot_id=boot_id(),
            pid=process.pid,
            start_ticks=process.start_ticks,
            limits=Limits(**limits.given()),
            gpus=self._admission.named_by(visibility),
        )

        def admit(new: Tenant) -> None:
            self._admission.check_run(new, visibility)
            caller.confirm()

        tenant = await self._services.registry.start_run(run, name, command, admit)
        message = f"started; limits: {limits.described()}"
        self._services.events.record("run_started", message, tenant, caller=caller.name)
        return tenant
