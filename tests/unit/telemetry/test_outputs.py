"""Rows as line protocol, as Prometheus text and as history."""

import asyncio
import math
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from checkout import CHECKOUT
from gpuwarden.telemetry import points, prometheus, reference
from gpuwarden.telemetry.feed import Feed
from gpuwarden.telemetry.history import History
from gpuwarden.telemetry.metrics import GPU, MEASUREMENTS, Row
from rows import CARD, samples, tenant_row


def test_the_reference_page_is_current():
    page = CHECKOUT / "docs/reference/metrics.md"
    assert page.read_text() == reference.page(), "run `make docs`"
    assert all(f"`{tag}`" in reference.INTRODUCTION for each in MEASUREMENTS for tag in each.tags)


def test_each_field_keeps_its_type_and_the_unknown_is_left_out():
    row = tenant_row(
        usage_percent=0,
        target_percent=None,
        gpu_seconds=math.nan,
        throttled=True,
        memory_used_bytes=2**70,
        processes=2.0,
    )
    series = "gpuwarden_tenant,gpu=0,node=n,tenant=t,tenant_id=id,uuid=GPU-0"
    assert points.line(row, 5) == f"{series} usage_percent=0.0,throttled=1i,processes=2i 5"
    assert points.line(tenant_row(usage_percent=None), 5) is None
    assert [sample.name for sample in samples(tenant_row(usage_percent=None, reason="x"))] == []


def test_the_exposition_is_spelt_as_prometheus_client_spells_it():
    rows = [
        Row(GPU, CARD | {"model": "H200"}, {"utilization_percent": 90, "readable": True}),
        tenant_row('a"b\\c\n训', usage_percent=1e-9, gpu_seconds=math.nan, processes=1),
        tenant_row(memory_used_bytes=2**40, target_percent=math.inf, processes=1),
    ]
    text = prometheus.exposition(rows, hami_names=True)
    families = list(text_string_to_metric_families(text.decode()))
    assert text == generate_latest(SimpleNamespace(collect=lambda: families))
    assert sum(len(family.samples) for family in families) > 8


def test_increases_add_up_to_the_total_through_gaps_and_resets():
    increases = points.Increases()
    rises = [
        increases.of([tenant_row(gpu_seconds=total, usage_percent=30)])[0].values
        for total in (2, 5, None, 9, 1)
    ]
    assert [values["gpu_seconds"] for values in rises] == [2, 3, None, 4, 1]
    assert {values["usage_percent"] for values in rises} == {30}


def test_hami_series_have_hamis_labels_and_only_when_asked_for():
    rows = [
        Row(GPU, CARD | {"model": "H200"}, {"utilization_percent": 90}),
        tenant_row(gpu="3", usage_percent=30, processes=1),
        tenant_row(gpu="5", usage_percent=20, processes=1),
        tenant_row("gone", usage_percent=0, processes=0),
    ]
    assert not [sample for sample in samples(*rows) if sample.name.startswith("hami")]
    host, *tenants = (s for s in samples(*rows, hami_names=True) if s.name.startswith("hami"))
    assert (host.name, host.value) == ("hami_host_gpu_utilization_ratio", 90)
    assert host.labels.keys() == {"node", "device_index", "device_uuid", "device_type"}
    assert [(t.labels["vdevice_index"], t.value) for t in tenants] == [("0", 30), ("1", 20)]
    assert tenants[0].labels.keys() == {
        "namespace",
        "pod",
        "container",
        "vdevice_index",
        "device_uuid",
    }


def test_hami_counts_a_cap_of_the_whole_card_as_allocated():
    sizes = {"memory_booked_bytes": 10, "memory_bookable_bytes": 160, "memory_total_bytes": 80}

    def allocated(**tenant) -> list[float]:
        found = samples(Row(GPU, CARD, sizes), tenant_row(processes=1, **tenant), hami_names=True)
        return [sample.value for sample in found if "memory_allocated" in sample.name]

    assert allocated(memory_limit_bytes=10) == [10, 10 / 160]
    assert allocated(memory_limit_bytes=80) == [80, 0.5]
    assert allocated(memory_limit_bytes=80, memory_swapped_bytes=0) == [10, 10 / 160]


def test_history_is_bounded_keeps_gaps_and_forgets_tenants():
    history = History(seconds=3, interval=1)
    for now, usage in enumerate((1, 2, None, 4, 5)):
        history.add([tenant_row(usage_percent=usage)], now)
    [series] = history.series.values()
    assert series.last(100)["usage_percent"] == [None, 4, 5]
    assert series.last(2)["time"] == [3, 4]
    history.add([], 7)
    assert not history.series


def test_a_fault_in_collecting_neither_ends_the_feed_nor_leaves_stale_figures(caplog):
    feed = Feed(1, 60, hami_names=False)
    feed.take(lambda: [[tenant_row(usage_percent=30)]])
    assert asyncio.run(feed.exposition())
    for _ in range(2):
        feed.take(lambda: 1 / 0)
    assert asyncio.run(feed.exposition()) == b""
    assert len(caplog.records) == 1
