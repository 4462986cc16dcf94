"""The native scheduler: gives it each tenant's gates, and the terms on which they compete."""

import itertools
import socket
from collections.abc import Sequence

from gpuwarden.enforce import table
from gpuwarden.enforce.child import Child
from gpuwarden.enforce.contract import MAX_GPUS
from gpuwarden.enforce.pages import Pages
from gpuwarden.enforce.rows import Rows, Terms
from gpuwarden.model.sample import Counters


class Scheduler(Child):
    """While there is none, each tenant's shims keep to its share by themselves."""

    def __init__(self, burst: float, turns: socket.socket) -> None:
        super().__init__("scheduler", ["gw-sched"], {}, turns)
        self.burst = burst  # for how many seconds an idle tenant may save up its share
        self._rows = Rows(burst)
        self._tenants: dict[str, tuple[int, Pages]] = {}
        self._numbers = itertools.count(1)
        # Messages for which its socket has yet to have room, in order, with their descriptors.
        self._unsent: dict[tuple[int, int], Sequence[int]] = {}

    def add_tenant(self, tenant_id: str, pages: Pages) -> None:
        number = next(self._numbers)
        self._tenants[tenant_id] = number, pages
        self._unsent[table.ADD_TENANT, number] = pages.for_scheduler

    def drop_tenant(self, tenant_id: str) -> None:
        """Call it before the pages are closed."""
        number, _ = self._tenants.pop(tenant_id)
        for gpu in range(MAX_GPUS):
            self._rows.remove((number, gpu))
        if not self._unsent.pop((table.ADD_TENANT, number), None) and self._socket:
            self._unsent[table.DROP_TENANT, number] = ()
        self.flush()

    def set_gate(self, tenant_id: str, gpu: int, terms: Terms | None) -> None:
        number, _ = self._tenants[tenant_id]
        if terms:
            self._rows.put((number, gpu), number, gpu, terms)
        else:
            self._rows.remove((number, gpu))

    def set_pause(self, tenant_id: str, gpu: int, terms: Terms | None) -> int:
        """Returns the serial by which the pacer knows the tenant's turns, or zero for none."""
        if terms:
            return self._rows.put((tenant_id, gpu), 0, gpu, terms)
        self._rows.remove((tenant_id, gpu))
        return 0

    def counters(self, tenant_id: str, gpu: int) -> tuple[Counters | None, bool]:
        """Of a tenant's gate, and whether one of its batches is stuck on the card."""
        if tenant_id not in self._tenants:
            return None, False
        number, pages = self._tenants[tenant_id]
        return self._rows.counters((number, gpu), pages.counters.unfenced(gpu))

    def flush(self) -> None:
        """Puts what has been set into force."""
        if self._rows.has_changed:
            self._unsent[table.ROWS_CHANGED, 0], self._rows.has_changed = (), False
        while self._unsent and self._socket:
            message, descriptors = next(iter(self._unsent.items()))
            try:
                socket.send_fds(self._socket, [bytes(table.Message(*message))], descriptors)
            except OSError:
                return  # The next call tries again, and a successor is told everything.
            del self._unsent[message]

    def listen(self) -> None:
        while self._heard_at and self._receive():
            pass
        self.flush()

    async def stop(self) -> None:
        await super().stop()
        self._rows.close()

    async def _greet(self) -> None:
        self._unsent = {(table.NEW_TABLE, 0): (self._rows.descriptor,)}
        for number, pages in self._tenants.values():
            self._unsent[table.ADD_TENANT, number] = pages.for_scheduler
        self.flush()
        await self._first_message()
