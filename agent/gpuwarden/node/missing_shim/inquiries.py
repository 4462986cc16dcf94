"""Finds out once for each process why no shim holds it, and says so in an event."""

import asyncio
import math
import time
from dataclasses import dataclass

from gpuwarden.host.paths import Paths
from gpuwarden.host.procfs import Process, resident_bytes
from gpuwarden.model.tenant import Tenant
from gpuwarden.node.events import Events
from gpuwarden.node.looks import Looks
from gpuwarden.node.missing_shim import causes
from gpuwarden.node.missing_shim.evidence import gather

# Longer than a shim takes to call again, and than a container's first waits for its runtime.
SECOND_LOOK_AFTER = 3.0
RETRY_AFTER = 30.0
# So that a job of many processes, or of short ones, does not fill the log.
REPORT_AGAIN_AFTER = 600.0
MOST_STUCK = 8


@dataclass
class _Inquiry:
    tenant_id: str
    why: str | None = None
    look_at: float = -math.inf
    is_first_look: bool = True


class Inquiries:
    def __init__(self, events: Events, paths: Paths) -> None:
        self._events, self._paths = events, paths
        self._inquiries: dict[Process, _Inquiry] = {}
        self._living = 0  # when the dead were last forgotten
        self._reported_at: dict[tuple[str, str], float] = {}
        self._looks = Looks("missing-shims", MOST_STUCK)
        self._tasks: set[asyncio.Task[None]] = set()

    def why(self, process: Process, tenant: Tenant) -> str | None:
        """None until it is known. Asked at each reading, for as long as no shim holds it."""
        inquiry = self._inquiries.get(process)
        if inquiry is None or inquiry.tenant_id != tenant.id:
            if len(self._inquiries) > 2 * self._living:
                self._inquiries = {p: each for p, each in self._inquiries.items() if p.is_alive()}
                self._living = len(self._inquiries)
            inquiry = self._inquiries[process] = _Inquiry(tenant.id)
        if inquiry.look_at <= time.monotonic():
            inquiry.look_at = math.inf
            task = asyncio.create_task(self._look(process, tenant, inquiry))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return inquiry.why

    def forget(self, process: Process) -> None:
        self._inquiries.pop(process, None)

    async def _look(self, process: Process, tenant: Tenant, inquiry: _Inquiry) -> None:
        def conclude(why: str) -> None:
            if why != inquiry.why and self._inquiries.get(process) is inquiry:
                inquiry.why = why
                self._report(process, tenant, why)

        try:
            evidence = await self._looks.take(
                lambda: gather(process, tenant.run, self._paths.shim_socket),
                when_late=lambda: conclude(causes.UNREADABLE),
            )
        except (OSError, RuntimeError):
            evidence = None
        if inquiry.is_first_look and (evidence is None or causes.may_pass(evidence)):
            inquiry.is_first_look, inquiry.look_at = False, time.monotonic() + SECOND_LOOK_AFTER
        elif evidence:
            conclude(causes.explain(evidence, tenant, self._paths.runtime))
        else:
            inquiry.look_at = time.monotonic() + RETRY_AFTER
            if resident_bytes(process.pid):  # Or it is exiting, which can take a driver seconds.
                conclude(causes.UNREADABLE)

    def _report(self, process: Process, tenant: Tenant, why: str) -> None:
        now = time.monotonic()
        self._reported_at = {
            key: at for key, at in self._reported_at.items() if now - at < REPORT_AGAIN_AFTER
        }
        if (tenant.id, why) not in self._reported_at:
            self._reported_at[tenant.id, why] = now
            message = f"no shim holds {process.name} (pid {process.pid}), since {why}"
            self._events.record("no_shim", message, tenant, pid=process.pid, program=process.name)
