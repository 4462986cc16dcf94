"""A program cannot tell that its memory has been away, except by the delay."""

from pathlib import Path

import pytest

from memory.calls import MIB, PointerAttribute
from memory.remote import REFUSED
from memory.swapping import ALLOCATORS, BIG, CONTEXT_MIB, end
from waiting import at_once, eventually, stays

pytestmark = pytest.mark.sanitized

ATTRIBUTES = "[pointer_attribute(cuda, at + 9, each) for each in PointerAttribute]"
STEP = "cuda.launch(kernel, at, 5, 1000, stream=stream)"
CELL = "int.from_bytes(cuda.synchronize() or cuda.read(at, 8), 'little')"


def counter(tenant, route="plain"):
    """Gives it BIG of data, and before that a cell of zero with a kernel that adds to it."""
    tenant(f"(at := swapping.ALLOCATORS[{route!r}](cuda, 4 * MIB))")
    tenant("cuda.write(at, bytes(8)), (kernel := cuda.kernel('accumulate'))")
    tenant(f"(stream := cuda.create_stream()), data.add({BIG - 4}, {route!r})")
    return tenant


@pytest.mark.parametrize("route", ALLOCATORS)
def test_contents_graphs_and_pointer_answers_survive(bed, route):
    tenant = counter(bed.start(), route)
    tenant(
        f"cuda.begin_capture(stream), {STEP}, (graph := cuda.instantiate(cuda.end_capture(stream)))"
    )
    before = tenant(f"{ATTRIBUTES}, address_range(cuda, at + 9)")
    for call, total in [(STEP, 5), ("cuda.launch_graph(graph, stream)", 5 * 31 + 5)]:
        bed.swap_round(tenant)
        assert tenant(f"{call}, {CELL}") == (None, total)
    bed.swap_round(tenant)
    assert tenant(f"{ATTRIBUTES}, address_range(cuda, at + 9)") == before
    assert tenant("data.is_intact()") is True


@pytest.mark.parametrize("route", ["plain", "pool"])
def test_pointer_answers_are_those_of_a_tenant_without_swap(bed, route):
    def answers(kind):
        tenant = bed.start(kind)
        at = tenant(f"(at := swapping.ALLOCATORS[{route!r}](cuda, 3 * MIB))")
        names = {at: "start", tenant("cuda.use_device()"): "context"}
        names[tenant("default_pool(cuda)")] = "pool"
        found = dict(zip(PointerAttribute, tenant(ATTRIBUTES), strict=True))
        del found[PointerAttribute.BUFFER_ID]
        found |= dict(zip("ab", tenant("address_range(cuda, at + 9)"), strict=True))
        found["retained"] = tenant("retain_handle(cuda, at)")
        return {key: names.get(value, value) for key, value in found.items()}

    assert answers("swapper") == answers("plain")


@pytest.mark.parametrize("kind", ["swapper", "gated"])
def test_queued_work_ends_before_memory_leaves(bed, kind):
    tenant = counter(bed.start(kind))
    other = bed.start("plain")
    tenant("[cuda.launch(kernel, at, 1, 30_000_000, stream=stream) for _ in range(8)]")
    assert other("take(80)") is True
    end(other)
    assert tenant(CELL) == sum(31**power for power in range(8))


def test_a_capture_is_waited_for_and_not_broken(bed):
    tenant, other = counter(bed.start()), bed.start("plain")
    tenant("cuda.begin_capture(stream)")
    other.job.say("take(80)")
    assert stays(lambda: bed.resident(tenant) == CONTEXT_MIB + BIG, 0.3)
    assert tenant(f"{STEP}, cuda.free(data.sums.popitem()[0][0])") == (None, None)
    tenant("(graph := cuda.end_capture(stream))")
    assert other.job.line() == "True"
    end(other)
    assert tenant(f"cuda.launch_graph(cuda.instantiate(graph), stream), {CELL}") == (None, 5)
    assert tenant("data.is_intact()") is True


def test_a_programs_own_handles_outlast_a_swap(bed):
    tenant = bed.start()
    tenant("(handle := create_handle(cuda, 40 * MIB)), (at := reserve_addresses(cuda, 80 * MIB))")
    tenant("map_handle(cuda, at, 40 * MIB, handle), set_access(cuda, at, 40 * MIB)")
    tenant("cuda.write(at + 39 * MIB, b'kept'), unmap(cuda, at, 40 * MIB)")
    bed.swap_round(tenant)
    tenant("[map_handle(cuda, at + n * 40 * MIB, 40 * MIB, handle) for n in (0, 1)]")
    tenant("set_access(cuda, at + 40 * MIB, 40 * MIB)")
    bed.swap_round(tenant)
    assert tenant("cuda.read(at + 79 * MIB, 4), access_flags(cuda, at)") == (b"kept", 0)
    assert tenant("retain_handle(cuda, at) == handle") is True
    tenant("unmap(cuda, at, 80 * MIB), release_handle(cuda, handle)")
    assert bed.resident(tenant) == CONTEXT_MIB + 40
    tenant("release_handle(cuda, handle)")
    assert bed.resident(tenant) == CONTEXT_MIB
    assert tenant("release_handle(cuda, handle)") == "CUDA_ERROR_INVALID_VALUE"


def test_swapped_memory_counts_against_the_cap_and_is_freed_without_coming_back(bed):
    tenant = bed.start()
    for route in ("plain", "async", "vmm"):
        assert tenant(f"take(20, {route!r})") is True
    free = tenant.free()
    bed.swap_round(tenant)
    other = bed.crowd()
    assert tenant("take(30)") == REFUSED
    end(other)
    eventually(lambda: tenant.free() == free)
    other = bed.crowd()
    tenant("give_back()")
    end(other)
    eventually(lambda: tenant.free() == 90 - CONTEXT_MIB)


def test_a_pool_reuses_trims_and_reports_its_memory(bed):
    tenant = bed.start()
    figures = "[pool_attribute(cuda, pool, PoolAttribute[n]) // MIB for n in ('RESERVED', 'USED')]"
    tenant("set_release_threshold(cuda, pool := default_pool(cuda)), (one := cuda.create_stream())")
    at = tenant("(at := allocate_async(cuda, 20 * MIB, one))")
    tenant("cuda.launch(cuda.kernel('wait_flag'), 77, stream=one), free_async(cuda, at, one)")
    assert tenant("(other := allocate_async(cuda, 20 * MIB, cuda.create_stream()))") != at
    assert tenant("allocate_async(cuda, 19 * MIB, one)") == at
    assert tenant(figures) == [40, 39]
    tenant("cuda.launch(cuda.kernel('set_flag'), 77, stream=cuda.create_stream())")
    tenant("free_async(cuda, at, one), cuda.synchronize()")
    assert tenant(figures) == [40, 20]
    assert tenant("take(50)") is True  # It fits the cap only once the idle 20 have gone.
    tenant("set_release_threshold(cuda, pool, 0), free_async(cuda, other), cuda.synchronize()")
    assert tenant(figures) == [0, 0] and bed.resident(tenant) == CONTEXT_MIB + 50


@pytest.mark.parametrize("reader_kind", ["swapper", "plain"])
def test_memory_shared_by_ipc_stays_and_the_rest_leaves(bed, reader_kind):
    owner, reader = counter(bed.start()), bed.start(reader_kind)
    handle = owner("ipc_handle(cuda, at)")
    at = reader(f"(at := ipc_open(cuda, {handle!r}))")
    assert reader(f"ipc_open(cuda, {handle!r}), address_range(cuda, at + 9)") == (at, (at, 4 * MIB))
    bed.swap_round(owner, 70)
    reader("cuda.write(at + MIB, b'both')")
    assert owner("cuda.read(at + MIB, 4), data.is_intact()") == (b"both", True)
    assert reader("ipc_close(cuda, at), cuda.read(at + MIB, 4), ipc_close(cuda, at)")[1] == b"both"
    assert reader("cuda.read(at, 4)") == "CUDA_ERROR_INVALID_VALUE"
    wrong = handle[:16] + bytes(16) + handle[32:]
    assert reader(f"ipc_open(cuda, {wrong!r})") == "CUDA_ERROR_INVALID_HANDLE"


def test_an_exported_block_is_never_offered_to_a_neighbour(bed):
    tenant, other = bed.start(), bed.start("plain")
    tenant("export_handle(cuda, create_handle(cuda, 60 * MIB, shareable=True))")
    assert other("take(60)") == REFUSED
    assert bed.resident(tenant) == CONTEXT_MIB + 60


def test_a_peer_reaches_memory_after_a_swap(bed):
    tenant = counter(bed.start())
    tenant("(first := cuda.use_device(0)), cuda.use_device(1), enable_peer(cuda, first)")
    tenant("(kernel := cuda.kernel('accumulate')), (stream := 0)")
    other = bed.crowd()
    assert bed.resident(tenant) < BIG
    end(other)
    assert tenant(f"{STEP}, {CELL}") == (None, 5)


def test_the_end_of_a_context_frees_its_memory_and_keeps_the_rest(bed):
    tenant = bed.start()
    tenant("data.add(28, 'virtual'), cuda.allocate(32 * MIB)")
    bed.swap_round(tenant)
    tenant("cuda.reset_device(), cuda.use_device()")
    assert tenant("data.is_intact()") is True
    assert bed.resident(tenant) == CONTEXT_MIB + 28
    eventually(lambda: tenant.free() == 90 - CONTEXT_MIB - 28)


def test_host_pages_are_private_not_forked_and_given_back(bed):
    def unforked_mib():
        lines = Path(f"/proc/{tenant.pid}/smaps").read_text().splitlines()
        sizes = [int(line.split()[1]) for line in lines if line.startswith("Rss:")]
        flags = [set(line.split()) for line in lines if line.startswith("VmFlags:")]
        return (
            sum(s for s, f in zip(sizes, flags, strict=True) if "dc" in f and "sh" not in f) >> 10
        )

    tenant = counter(bed.start())
    bed.swap_round(tenant)
    assert unforked_mib() == CONTEXT_MIB + BIG - bed.resident(tenant)
    assert tenant("data.is_intact()") is True
    eventually(lambda: unforked_mib() == 0)


@pytest.mark.parametrize("small", [False, True])
def test_copies_between_cards_need_no_peer_access(bed, small):
    tenant = bed.start()
    tenant("(here := cuda.allocate(40 * MIB)), cuda.write(here, b'sent'), cuda.use_device(1)")
    tenant(f"(there := cuda.allocate({64 if small else 4 * MIB})), (one := cuda.create_stream())")
    bed.swap_round(tenant)
    assert tenant("copy_async(cuda, there, here, 4, one)") is None
    assert tenant("cuda.synchronize(), cuda.read(there, 4)") == (None, b"sent")
    # The free must wait for the other card's copy.
    tenant("cuda.launch(cuda.kernel(), 100_000_000, stream=one)")
    tenant("copy_async(cuda, here, there, 4, one), cuda.use_device(0), cuda.free(here)")
    assert tenant("cuda.use_device(1) and cuda.synchronize()") is None


@pytest.mark.parametrize(
    "ending",
    [
        "cuda.destroy_stream(stream)",
        "cuda.destroy_context(context)",
        "cuda.call('cuCtxDetach', ctypes.c_void_p(context))",
    ],
)
def test_an_abandoned_capture_keeps_nothing_on_the_card(bed, ending):
    tenant = bed.start()
    tenant("(at := cuda.allocate(20 * MIB)), (context := cuda.create_context())")
    assert tenant(f"cuda.begin_capture(stream := cuda.create_stream()), {ending}") == (None, None)
    before = bed.resident(tenant)
    assert tenant("cuda.use_device() and cuda.free(at)") is None
    assert bed.resident(tenant) == before - 20


def test_a_hopeless_allocation_does_not_fail_another_that_waits(bed):
    tenant, other = counter(bed.start()), bed.start("plain")
    tenant("cuda.begin_capture(stream)")
    other("(pool := __import__('concurrent.futures').futures.ThreadPoolExecutor()) and 0")
    other("(modest := pool.submit(lambda: cuda.use_device() and take(60))) and 0")
    assert stays(lambda: other("modest.done()") is False, 0.1)
    assert other("take(1000)") == REFUSED
    tenant("cuda.end_capture(stream)")
    assert other("modest.result()") is True


def test_of_two_allocations_that_each_fit_alone_one_succeeds(bed):
    counter(bed.start())
    name = bed.start("plain").name
    assert sorted(
        at_once(lambda it: it("take(40)") is True, [bed.start(name), bed.start(name)])
    ) == [False, True]
