"""Tells a tenant's shims which processes are its own, so that NVML can list only those."""

from collections import Counter
from collections.abc import Hashable, Set
from contextlib import suppress

from gpuwarden.enforce import contract
from gpuwarden.host.pid_namespaces import pids_by_namespace
from gpuwarden.host.procfs import Process


class Members:
    """A process is a member while any source names it: a GPU's list, or its own shim's call."""

    def __init__(self, page: contract.Limits) -> None:
        self._page, self._entries = page, page.members
        self._named_by: dict[Hashable, Set[Process]] = {}
        self._mentions: Counter[Process] = Counter()
        self._places: dict[Process, list[int]] = {}
        self._free: list[int] = []

    def name(self, source: Hashable, processes: Set[Process]) -> None:
        """Replaces those that the source named before."""
        if processes == self._named_by.get(source) and processes <= self._places.keys():
            return
        before = self._named_by.pop(source, frozenset())
        if processes:
            self._named_by[source] = processes
        for process in before - processes:
            self._mentions[process] -= 1
            if not self._mentions[process]:
                self._remove(process)
        for process in processes:
            self._mentions[process] += process not in before
            if process not in self._places:
                with suppress(OSError):  # It is tried again when it is next named.
                    self._add(process)

    def _add(self, process: Process) -> None:
        pids = pids_by_namespace(process.pid)
        places = self._places[process] = []
        for namespace, pid in pids.items():
            if not self._free:
                if (used := self._page.members_used) == contract.MEMBERS:
                    return
                self._free.append(used)
                self._page.members_used = used + 1
            places.append(self._free.pop())
            entry = self._entries[places[-1]]
            entry.pid, entry.pid_namespace = pid, namespace
            entry.host_pid = process.pid

    def _remove(self, process: Process) -> None:
        del self._mentions[process]
        for place in self._places.pop(process, ()):
            self._entries[place].host_pid = 0
            self._free.append(place)
