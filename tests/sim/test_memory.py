"""Plain, managed and virtual memory, against what an H200 with driver 580 does."""

import random

import pynvml
import pytest

from gpuwarden.load.cuda import Cuda
from gpuwarden.sim import SimulatedGpu
from memory import routes
from memory.routes import PAGE, Location
from sim.harness import MIB, card_used_mib, listed_mib, refused, taken_mib, with_context

pytestmark = pytest.mark.sanitized


def plain_memory_costs_the_pages_it_touches():
    cuda, chance, live = with_context(), random.Random(1), {}
    for _ in range(300):
        if live and chance.random() < 0.4:
            cuda.free(address := chance.choice(list(live)))
            del live[address]
        else:
            size = int(2 ** chance.uniform(8, 25))
            live[cuda.allocate(size)] = size
        spans = (range(at // PAGE, (at + size - 1) // PAGE + 1) for at, size in live.items())
        assert taken_mib() == 2 * len(set().union(*spans))
    for address in live:
        cuda.free(address)

    assert routes.allocate_pitched(cuda, 100, 200_000)[1] == 512
    assert taken_mib() == 98
    for _ in range(100):
        cuda.allocate(20_000)
    assert taken_mib() == 100


def managed_memory_belongs_to_nobody():
    cuda = with_context(1)
    cuda.write(routes.allocate_managed(cuda, 64 * MIB), b"touched")
    assert (taken_mib(1), card_used_mib(1)) == (0, 518 + 64)
    routes.allocate_managed(cuda, 4096 * MIB)
    cuda.allocate(1024 * MIB)
    assert (taken_mib(1), card_used_mib(1)) == (1024, 2048)
    cuda.reset_device(1)
    assert card_used_mib(1) == 0


def virtual_memory_lasts_while_referenced_or_mapped():
    cuda, size = with_context(), 100 * MIB
    start = routes.reserve_addresses(cuda, 1024 * MIB)
    routes.create_handle(cuda, size, location=Location.HOST_NUMA)
    assert taken_mib() == 0
    handles = [routes.create_handle(cuda, size) for _ in range(2)]
    assert taken_mib() == 200
    for address, handle in zip((start, start + size), handles, strict=True):
        routes.map_handle(cuda, address, size, handle)
        routes.release_handle(cuda, handle)
    assert taken_mib() == 200
    with refused("INVALID_VALUE"):
        routes.release_handle(cuda, handles[0])
    with refused("INVALID_VALUE"):
        routes.unmap(cuda, start, size + PAGE)

    assert routes.retain_handle(cuda, start + MIB) == handles[0]
    routes.unmap(cuda, start, 2 * size)
    assert taken_mib() == 100
    routes.release_handle(cuda, handles[0])
    assert taken_mib() == 0


def virtual_memory_needs_no_context():
    cuda = Cuda()
    routes.create_handle(cuda, 100 * MIB, device=1)
    with refused("OUT_OF_MEMORY"):
        routes.create_handle(cuda, 2048 * MIB, device=1)
    assert (listed_mib(1), card_used_mib(1), card_used_mib(0)) == (None, 100, 0)
    cuda.use_device(1)
    assert taken_mib(1) == 100


@pytest.mark.parametrize(
    "scenario",
    [
        plain_memory_costs_the_pages_it_touches,
        managed_memory_belongs_to_nobody,
        virtual_memory_lasts_while_referenced_or_mapped,
        virtual_memory_needs_no_context,
    ],
)
def test_memory(clients, scenario):
    clients.run(scenario)


def see_a_reserved_part_and_a_small_context():
    cuda = with_context()
    assert cuda.memory_info() == (836 * MIB, 900 * MIB)
    assert (listed_mib(), routes.resident_threads(cuda)) == (64, 16 * 2048)
    with refused("OUT_OF_MEMORY"):
        cuda.allocate(837 * MIB)
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    v1 = pynvml.nvmlDeviceGetMemoryInfo(card)
    v2 = pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2)
    assert (v1.total, v1.free, v1.used) == (1000 * MIB, 836 * MIB, 164 * MIB)
    assert (v2.total, v2.free, v2.used, v2.reserved) == (v1.total, v1.free, 64 * MIB, 100 * MIB)


def test_a_card_sets_its_reserved_part_and_context_cost(simulator, clients):
    simulator.stop()
    simulator.start([SimulatedGpu(memory_mib=1000, reserved_mib=100, context_mib=64)])
    clients.run(see_a_reserved_part_and_a_small_context)
