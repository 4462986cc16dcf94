"""Every route to device memory is counted, refused at the cap, and given back."""

import pytest

from memory.remote import CONTEXT, REFUSED
from memory.routes import ROUTES
from waiting import eventually, stays

pytestmark = pytest.mark.sanitized
CAP = 4000
ROOM = CAP - CONTEXT


@pytest.mark.parametrize("per_thread", [False, True])
def test_each_route_is_counted_refused_and_given_back(tenant, per_thread):
    process = tenant.start(0, per_thread)
    for route in ROUTES:
        assert process(f"take(3600, {route!r})") == REFUSED, route
        assert process(f"fill(1024, {route!r})") == 3, route
        assert process.free() == pytest.approx(ROOM - 3072, abs=8), route
        assert tenant.shown() <= CAP, route
        process("give_back()")
        assert (process.free(), tenant.shown()) == (ROOM, CONTEXT), route


def test_memory_in_a_locality_domain_is_charged_to_the_domains_card(tenant):
    process = tenant.start()
    tenant.set(memory="2000Mi", gpu=1)
    place = "1 + 256, Location.DOMAIN"
    process(f"(pool := create_pool(cuda, {place})), (stream := cuda.create_stream())")
    in_graph = (
        "cuda.begin_capture(stream), allocate_async(cuda, {}, stream, pool), "
        "cuda.launch_graph(cuda.instantiate(cuda.end_capture(stream)), stream)"
    )
    routes = (f"create_handle(cuda, {{}}, {place})", "allocate_async(cuda, {}, 0, pool)", in_graph)
    for taken, route in enumerate(routes):
        assert process(route.format(f"{2048 - 512 * taken} * MIB")) == REFUSED, route
        assert process(route.format("512 * MIB")) != REFUSED, route
    assert process("info(), nvml_memory(1)[0]") == ((ROOM, CAP), (2000 - 3 * 512, 2000))


def test_the_most_that_fits_is_the_cap_less_the_context(tenant):
    process = tenant.start()
    assert process(f"take({ROOM + 1})") == REFUSED
    assert process(f"take({ROOM})") is True
    assert process("take(0.001)") == REFUSED
    assert tenant.shown() == CAP


def test_small_allocations_are_charged_by_the_pages_that_they_keep(tenant):
    process = tenant.start()
    process(f"take({ROOM - 100})")
    process("len(small := [cuda.allocate(MIB) for _ in range(80)])")
    process("[cuda.free(address) for address in small[::2]]")
    assert process.free() == CAP - tenant.shown() == 20


def test_absurd_and_invalid_requests_get_an_error_and_cost_nothing(tenant):
    process = tenant.start()
    for huge in ("cuda.allocate(2**64 - 1)", "allocate_pitched(cuda, 2**63, 2**63)"):
        assert process(huge) == REFUSED
    assert process("allocate_async(cuda, 2**64 - 1)") == REFUSED
    assert process("cuda.allocate(0)") == "CUDA_ERROR_INVALID_VALUE"
    assert process("create_handle(cuda, 12345)") == "CUDA_ERROR_INVALID_VALUE"
    assert process.free() == ROOM


def test_host_memory_is_free_and_device_memory_goes_to_the_named_card(tenant):
    process = tenant.start(None)  # It has no context at all.
    for location in ("HOST", "HOST_NUMA"):
        assert process(f"create_handle(cuda, 8000 * MIB, 0, Location.{location}) > 0") is True
    assert process("create_handle(cuda, 3000 * MIB, 1) > 0") is True
    assert process("create_handle(cuda, 3000 * MIB, 1)") == REFUSED
    assert [process(f"nvml_memory({gpu})")[0] for gpu in (0, 1)] == [(CAP, CAP), (1000, CAP)]
    process("cuda.use_device(0)")
    pool = "create_pool(cuda, 0, Location.HOST_NUMA)"
    assert process(f"allocate_async(cuda, 8000 * MIB, pool={pool}) > 0") is True


def test_an_expandable_segment_grown_to_the_cap_twenty_times(tenant):
    process = tenant.start()
    process("(base := reserve_addresses(cuda, 100_000 * MIB), step := 200 * MIB)")
    assert process.free() == ROOM
    grow = "(map_handle(cuda, base + {0} * step, step, h := create_handle(cuda, step)), "
    grow += "release_handle(cuda, h))"
    for _ in range(20):
        pieces = next(n for n in range(100) if process(grow.format(n)) == REFUSED)
        assert pieces == ROOM // 200 and tenant.shown() <= CAP
        process(f"unmap(cuda, base, {pieces} * step)")
    assert process.free() == ROOM


def test_a_block_counts_until_its_last_handle_and_mapping_are_gone(tenant):
    process = tenant.start()
    process("(base := reserve_addresses(cuda, 2 * (n := 1000 * MIB)), h := create_handle(cuda, n))")
    for step in (
        "map_handle(cuda, base, n, h), map_handle(cuda, base + n, n, h)",
        "release_handle(cuda, h)",
        "unmap(cuda, base, n)",
        "(h := retain_handle(cuda, base + n + 4096))",
        "unmap(cuda, base + n, n)",
    ):
        process(step)
        assert process.free() == ROOM - 1000, step
    process("release_handle(cuda, h)")
    assert process.free() == ROOM


def test_a_hundred_thousand_async_pairs_and_a_trim_leave_nothing(tenant):
    process = tenant.start()
    process("(own := create_pool(cuda), pools := [own, default_pool(cuda)])")
    process("[set_release_threshold(cuda, pool) for pool in pools]")
    pair = "free_async(cuda, allocate_async(cuda, 4096 << n % 16, pool=own if n % 3 else None))"
    assert process(f"any({pair} for n in range(100_000))") is False
    process("cuda.synchronize()")
    assert process.free() == CAP - tenant.shown() == ROOM - 256
    process("[trim_pool(cuda, pool) for pool in pools]")
    assert process.free() == ROOM


def test_what_a_pool_keeps_is_reused_and_is_given_up_before_a_refusal(tenant):
    process = tenant.start()
    process("set_release_threshold(cuda, default_pool(cuda))")
    for mib in (3000, 3400, 100):
        assert process(f"free_async(cuda, allocate_async(cuda, {mib} * MIB))") is None
    process("cuda.synchronize()")
    assert process("take(3400)") is True
    assert tenant.shown() == CONTEXT + 3400


def test_a_pool_full_of_holes_does_not_grow_past_the_cap(tenant):
    process = tenant.start()
    process("len(parts := [allocate_async(cuda, 16 * MIB) for _ in range(200)])")
    process("[free_async(cuda, part) for part in parts[::2]]")
    assert process("allocate_async(cuda, 1000 * MIB)") == REFUSED
    assert (
        process("pool_attribute(cuda, default_pool(cuda), PoolAttribute.RESERVED_HIGH) >> 20")
        == 3200
    )
    assert process("allocate_async(cuda, 16 * MIB) in parts") is True


def test_memory_still_in_use_on_another_stream_is_waited_for(tenant):
    process = tenant.start()
    process("(slow := cuda.create_stream(), block := allocate_async(cuda, 3000 * MIB, slow))")
    process("cuda.launch(cuda.kernel(), 300_000_000, stream=slow), free_async(cuda, block, slow)")
    assert process("allocate_async(cuda, 3000 * MIB, cuda.create_stream()) > 0") is True
    assert tenant.shown() <= CAP


@pytest.mark.parametrize(
    "let_go",
    [
        "free_async(cuda, cuda.allocate(3000 * MIB))",
        "free_async(cuda, allocate_async(cuda, 3000 * MIB, pool=(p := create_pool(cuda)))), "
        "destroy_pool(cuda, p)",
        "free_async(cuda, allocate_async(cuda, 3000 * MIB))",
    ],
    ids=["plain", "destroyed-pool", "pool"],
)
def test_memory_that_goes_at_the_next_wait_is_waited_for(tenant, let_go):
    process = tenant.start()
    process(let_go)
    assert process("take(3000)") is True
    assert tenant.shown() == CONTEXT + 3000


def test_undoing_a_pools_growth_leaves_another_streams_capture_whole(tenant):
    process = tenant.start()
    process("(s := cuda.create_stream(), capturing := cuda.create_stream(), k := cuda.kernel())")
    process("len(parts := [allocate_async(cuda, 16 * MIB, s) for _ in range(216)])")
    process("[free_async(cuda, part, s) for part in parts[::2]]")
    process(
        "cuda.begin_capture(capturing, CaptureMode.RELAXED), cuda.launch(k, 1, stream=capturing)"
    )
    assert process("allocate_async(cuda, 24 * MIB, s)") == REFUSED
    assert process("cuda.node_count(cuda.end_capture(capturing))") == 1
    assert tenant.shown() <= CAP


def test_graphs_that_share_their_memory_are_charged_for_it_once(tenant):
    process = tenant.start()
    process("(s := cuda.create_stream())")
    make = "cuda.instantiate(capture_allocation(cuda, mib * MIB, s)[0])"
    process(f"(graphs := [{make} for mib in (2048, 3072, 3600)])")
    assert process.free() == ROOM
    assert process("any(cuda.launch_graph(g, s) for g in graphs[:2] * 3)") is False
    assert process.free() == CAP - tenant.shown() == ROOM - 3072
    assert process("upload_graph(cuda, graphs[2], s)") == REFUSED


def test_the_shims_own_queries_do_not_break_a_capture(tenant):
    process = tenant.start()
    process("(s := cuda.create_stream(), other := cuda.create_stream(), k := cuda.kernel())")
    process("cuda.begin_capture(s), cuda.launch(k, 1, stream=s), cuda.launch(k, 1, stream=other)")
    assert process("cuda.node_count(cuda.end_capture(s))") == 1


def test_a_pointer_that_the_shim_never_saw_reaches_the_driver(tenant):
    process = tenant.start()
    for unknown in (
        "cuda.free(0x1234000)",
        "free_async(cuda, 0x1234000)",
        "unmap(cuda, PAGE, PAGE)",
    ):
        assert process(unknown) == "CUDA_ERROR_INVALID_VALUE"
    process("(unseen := allocate_unhooked(1000))")
    eventually(lambda: process.free() == ROOM - 1000)
    assert process("cuda.free(unseen)") is None
    assert process(f"take({ROOM})") is True


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ("cuda.use_device()", "cuda.reset_device()"),
        ("cuda.use_device()", "cuda.call('cuDevicePrimaryCtxRelease_v2', 0)"),
        ("(c := cuda.create_context())", "cuda.destroy_context(c)"),
    ],
    ids=["reset", "release", "destroy"],
)
def test_a_context_takes_its_memory_with_it(tenant, begin, end):
    process = tenant.start(None)
    process("cuda.create_context(), take(1000)")
    process(begin)
    assert process("all(take(400, route) for route in ('plain', 'managed', 'array'))") is True
    process(end)
    assert process("nvml_memory()")[0] == (ROOM - 1000, CAP)


def test_managed_memory_without_the_shim_is_unattributed_and_kills_nobody(tenant):
    neighbour, bare = tenant.start(), tenant.start(shim=False)
    assert bare("take(8000, 'managed')") is True
    gpus = lambda: tenant.rig.gpus()  # noqa: E731
    eventually(lambda: gpus()[0]["memory_unattributed_bytes"] == 8000 << 20)
    assert "(8000 unattributed)" in tenant.rig.cli("status").stdout
    assert stays(lambda: neighbour.job.is_alive() and bare.job.is_alive(), 0.5)
