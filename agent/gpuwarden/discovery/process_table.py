"""The processes that the agent has met, each checked and placed in its tenant."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace

from gpuwarden.discovery.registry import Registry
from gpuwarden.host import descriptors
from gpuwarden.host.mps import MPS_PROGRAMS, MPS_SERVER
from gpuwarden.host.procfs import Pin, Process, find_process, read_proc_file
from gpuwarden.host.trouble import Trouble

REPLACE_AFTER = 2.0


@dataclass
class Member:
    process: Process
    tenant_id: str
    placed_at: float
    untouchable: bool
    holds_gpu: bool = False
    is_mps_server: bool = False

    def refresh(self, process: Process) -> None:
        """Its name, parent or terminal may have changed."""
        pin = self.process.pin
        self.process = replace(process, pin=pin) if pin else process

    def pin(self) -> None:
        """If that fails, /proc is read at each tick instead."""
        with suppress(OSError):
            pin = Pin(self.process.pid)
            try:
                has_room = descriptors.may_keep(pin.descriptor or 0, descriptors.PINS_BELOW)
                # Still there, so the pidfd is not of one that reused the pid.
                if has_room and find_process(self.process.pid) == self.process:
                    self.process = replace(self.process, pin=pin)
            finally:
                if self.process.pin is not pin:
                    pin.close()

    def unpin(self) -> None:
        if self.process.pin:
            self.process.pin.close()


class ProcessTable:
    def __init__(self, registry: Registry, device_file_prefix: str) -> None:
        self._registry, self.device_file_prefix = registry, device_file_prefix
        self._members: dict[int, Member] = {}
        self.trouble, self._shortage = Trouble(), Trouble()

    @property
    def is_blind(self) -> bool:
        """Whether it has just lacked the means to read /proc, and so may have missed a process."""
        return self._shortage.current() is not None

    def place(self, process: Process, now: float, *, afresh: bool = False) -> Member:
        """Raises OSError rather than guess."""
        member = self._members.get(process.pid)
        if member is None or member.process != process:
            if member:
                member.unpin()
            member = Member(process, self._registry.enrol(process).id, now, _untouchable(process))
            self._members[process.pid] = member
        elif afresh or now - member.placed_at > REPLACE_AFTER:
            tenant = self._registry.tenants[member.tenant_id]
            # A process whose `run` was killed is no longer its descendant, but is still its job.
            if tenant.run is None or tenant.cgroup is not None:
                member.tenant_id = self._registry.enrol(process).id
            member.placed_at = now
        member.refresh(process)
        return member

    def gpu_user(self, pid: int, now: float, *, afresh: bool = False) -> Member | None:
        """None for a pid that NVML lists but that is dead, invented, or now someone else's.

        While /proc cannot be read, a pinned process stays in its tenant, and any other is left out
        and reported. `afresh` raises OSError instead, if the cause is the agent's own shortage.
        """
        known = self._members.get(pid)
        pinned = known if known and known.process.pin and known.process.is_alive() else None
        if pinned and not afresh and now - pinned.placed_at <= REPLACE_AFTER:
            return pinned
        try:
            return self._check(pid, now, afresh=afresh)
        except OSError as error:
            if descriptors.is_shortage(error):
                self._shortage.note(str(error))
                if afresh:
                    raise
            if not pinned:
                self.trouble.note(
                    f"pid {pid} is on a GPU but cannot be checked ({error.strerror}), "
                    "so it is not limited"
                )
            return pinned

    def _check(self, pid: int, now: float, *, afresh: bool) -> Member | None:
        known = self._members.get(pid)
        process = find_process(pid)
        if process is None:
            return None
        checked = known is not None and known.process == process and known.holds_gpu
        if not checked and (_is_thread(pid) or not process.has_open(self.device_file_prefix)):
            return None
        member = self.place(process, now, afresh=afresh)
        if not checked:  # It may have been placed before it ran the program that it is now.
            member.is_mps_server = process.executable_name() == MPS_SERVER
            member.untouchable |= member.is_mps_server
        if member.process.pin is None:
            member.pin()
        member.holds_gpu = True
        return member

    def prune(self) -> set[str]:
        """Forget dead processes, and return the tenants of the rest."""
        for pid in [pid for pid, member in self._members.items() if not member.process.is_alive()]:
            self._members.pop(pid).unpin()
        return {member.tenant_id for member in self._members.values()}


def _is_thread(pid: int) -> bool:
    """A dead pid can come back as a thread's id, which /proc shows as if it were a process."""
    return f"\nTgid:\t{pid}\n" not in (read_proc_file(pid, "status") or "")


def _untouchable(process: Process) -> bool:
    """By name alone: a real MPS server may have any owner or namespace, and no clients."""
    return process.pid in (1, os.getpid()) or process.executable_name() in MPS_PROGRAMS
