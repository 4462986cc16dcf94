"""Swapping gets nobody killed, by the kernel or by the agent."""

import os
import time

import pytest

from gpuwarden.control.memory import LANDING_SECONDS, PERSISTENT_SECONDS
from gpuwarden.host import memory
from gpuwarden.node.swap.pools import FRESH_FOR
from memory.calls import MIB
from memory.remote import REFUSED
from memory.swapping import BIG, CONTEXT_MIB, end
from needs import missing, need_root
from rig import MOUNTS, remove_cgroups
from waiting import eventually, stays


def refuses_and_says_why(bed, tenant, pool: str):
    """Gives the neighbour that was refused."""
    other = bed.start("plain")
    assert other("take(80)") == REFUSED and bed.resident(tenant) == CONTEXT_MIB + BIG
    [event] = eventually(
        lambda: [e for e in bed.rig.events("swap_refused") if e["tenant"] == other.name]
    )
    assert f"refused 80 MiB on GPU 0: {pool} has no room" in event["message"]
    return other


def test_on_a_full_host_the_allocation_fails_and_an_event_says_why(rig, lone_bed):
    """The agent alone sees another /proc/meminfo, since no test may fill the machine."""
    need_root()
    meminfo = rig.directory / "meminfo"

    def leave(mib: int) -> None:
        meminfo.touch()
        available = (memory.HOST_MARGIN >> 10) + (mib << 10)
        with meminfo.open("r+") as file:  # In place, so that it is never read empty.
            file.write(f"MemTotal: {8 << 20} kB\nMemAvailable: {available:12} kB\n")

    leave(20)
    bind = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/meminfo && exec "$@"']
    bed = lone_bed(through=[*bind, meminfo])
    tenant = bed.start()
    tenant(f"data.add({BIG})")
    other = refuses_and_says_why(bed, tenant, "the host")
    leave(200)
    eventually(lambda: other.free() >= 80)
    assert other("take(80)") is True
    end(other)
    assert tenant("data.is_intact()") is True


class Container:
    """Puts a process in a memory cgroup of the test's own, of the version that the machine has."""

    def __init__(self, pid: int) -> None:
        self.folder = memory.cgroup_folders(pid, MOUNTS)[-1]
        self._is_v1 = (self.folder / "memory.limit_in_bytes").exists()
        try:
            if self._is_v1:
                self.folder /= f"gpuwarden-test-{os.getpid()}"
                self.folder.mkdir()
                (self.folder / "cgroup.procs").write_text(str(pid))
            else:  # It has a cgroup to itself already, in the rig's.
                (self.folder.parent / "cgroup.subtree_control").write_text("+memory")
        except OSError:
            missing("the right to make memory cgroups")

    def leave(self, size: int) -> None:
        v1, v2 = (
            ("memory.usage_in_bytes", "memory.limit_in_bytes"),
            ("memory.current", "memory.max"),
        )
        used, limit = (self.folder / name for name in (v1 if self._is_v1 else v2))
        limit.write_text(str(int(used.read_text()) + size))
        time.sleep(FRESH_FOR)

    def oom_kills(self) -> int:
        name = "memory.oom_control" if self._is_v1 else "memory.events"
        return int((self.folder / name).read_text().partition("oom_kill ")[2].split()[0])


@pytest.fixture
def contained(bed):
    tenant = bed.start()
    tenant(f"data.add({BIG})")
    container = Container(tenant.pid)
    yield bed, tenant, container
    end(tenant)
    eventually(lambda: remove_cgroups([container.folder]))


def test_a_container_at_its_memory_limit_is_not_swapped_into_it(contained):
    bed, tenant, container = contained
    container.leave(32 * MIB)  # The 56 that would have to leave would get it killed.
    other = refuses_and_says_why(bed, tenant, f"the cgroup {container.folder}")

    container.leave(memory.CGROUP_MARGIN + 24 * MIB)
    assert other("take(80)") == REFUSED
    assert other("take(40)") is True and bed.resident(tenant) == CONTEXT_MIB + BIG - 16
    end(other)
    assert tenant("data.is_intact()") is True and container.oom_kills() == 0


def test_a_tenant_that_drains_over_a_lowered_cap_swaps_out_and_wakes(bed):
    tenant = bed.start()
    tenant("data.add(80)")
    bed.rig.set(tenant.name, memory="12Mi", drain=True)
    eventually(lambda: bed.rig.events("memory_draining"))
    lowered_at = time.monotonic()
    bed.swap_round(tenant)
    assert bed.resident(tenant) <= 12  # By NVML alone, it has stopped draining.
    # Until then, growth is excused.
    time.sleep(max(lowered_at + LANDING_SECONDS - time.monotonic(), 0))
    assert tenant("data.is_intact()") is True and bed.resident(tenant) == CONTEXT_MIB + 80
    assert stays(tenant.job.is_alive, PERSISTENT_SECONDS + 0.6)
    assert tenant("take(2)") == REFUSED
