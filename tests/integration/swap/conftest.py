import itertools

import pytest

from memory.remote import Remote, serve
from memory.swapping import BIG, CARD, CONTEXT_MIB, ROOM_MIB, end
from rig import Rig
from waiting import eventually

_numbers = itertools.count()


class Bed:
    """Starts tenants by rules, which is cheaper than by `run`."""

    def __init__(self, rig: Rig, host: Remote) -> None:
        self.rig, self._host, self._started = rig, host, []

    def start(self, kind: str = "swapper", *arguments, **variables) -> Remote:
        name = kind if kind[-1].isdigit() else f"{kind}-{next(_numbers)}"
        variables = self.rig.shim() | variables
        remote = Remote(
            self.rig.spawn(serve, *arguments, cgroup=self.rig.cgroup(name), **variables)
        )
        remote.name = name
        self._started.append(remote)
        return remote

    def resident(self, remote: Remote) -> int:
        """In MiB, by the card's own count."""
        return self._host("nvml_processes()").get(remote.pid, 0) >> 20

    def crowd(self, mib: int = ROOM_MIB - 2 * CONTEXT_MIB - 4) -> Remote:
        """A tenant without swap that takes all but a little of the card."""
        other = self.start("plain")
        assert other(f"take({mib})") is True
        return other

    def swap_round(self, remote: Remote, mib: int = ROOM_MIB - 2 * CONTEXT_MIB - 4) -> None:
        """Leaves it swapped out, with room to come back."""
        other = self.crowd(mib)
        assert self.resident(remote) <= ROOM_MIB - CONTEXT_MIB - mib < BIG
        end(other)

    def clear(self) -> None:
        for remote in self._started:
            end(remote)
        eventually(lambda: not self._host("nvml_processes()"))


def start_node(rig: Rig, config: str = "", through=()) -> None:
    rules = {
        "swapper": 'swap = true\nmemory = "90Mi"',
        "gated": 'swap = true\nmemory = "90Mi"\ncores = 30',
        "guaranteed": 'swap = true\nmemory = "90Mi"\nmemory_request = "40Mi"',
        "plain": "",
    }
    for kind, limits in rules.items():
        config += f'\n[[tenant]]\ncgroup = "{rig.cgroup()}/{kind}-*"\n{limits}'
    rig.start_agent(config=config, gpus=[CARD] * 2, through=through)


@pytest.fixture(scope="module")
def shared_node():
    with Rig() as rig:
        start_node(rig, "[control.memory]\noverhead_allowance_mib = 64")  # or none could overrun
        yield rig, Remote(rig.spawn(serve, None))


@pytest.fixture
def bed(shared_node):
    """On an agent that the module's tests share."""
    bed = Bed(*shared_node)
    yield bed
    bed.clear()


@pytest.fixture
def lone_bed(rig):
    """Call it with a config. `restart` replaces its agent."""

    def start(config: str = "", through=()) -> Bed:
        start_node(rig, config, through)
        bed = Bed(rig, Remote(rig.spawn(serve, None)))
        bed.restart = lambda: start_node(rig, config)
        return bed

    return start
