import json
import math
from xml.etree import ElementTree

import pytest

from gpuwarden.bench.experiment.spec import Suite
from gpuwarden.bench.report.folder import documents
from gpuwarden.bench.results import figures
from gpuwarden.bench.results.records import Anomaly, Answer, Metadata, Run, Trace
from gpuwarden.bench.results.summary import summarise

LOOP = {"name": "a", "load": "steady", "cores": 30}
SERVER = {"name": "a", "load": "requests"}


def metadata(tenant, title="T", paths=("alone", "gate"), **bounds):
    threshold = [{"tenant": "a", **bounds}] if bounds else []
    experiment = {"name": "e", "warm_up_seconds": 2, "tenant": [tenant], "threshold": threshold}
    suite = Suite(title=title, paths=list(paths), experiment=[experiment])
    machine, software = {"GPU": "Card"}, {"Driver": "1"}
    return Metadata(simulated=True, started="", machine=machine, software=software, suite=suite)


def runs(path, traces):
    shared = {"experiment": "e", "path": path, "tenants": ["a"], "warm_up": 2, "end": 5}
    return [Run(**shared, repeat=n, traces={"a": trace}) for n, trace in enumerate(traces, 1)]


def working(rate, burst=0.0):
    """At full speed for `burst` seconds, and then at the rate."""
    return Trace(
        unit="steps", stamps=[(0, 0), (burst, 100 * burst), (6, 100 * burst + rate * (6 - burst))]
    )


def serving(latency, count=100, lost=0):
    moments = [2 + 3 * n / count for n in range(count)]
    answers = [Answer(arrived=at, tokens=[at + latency / 4, at + latency]) for at in moments]
    for answer in answers[:lost]:
        answer.tokens = []
    return Trace(unit="requests", answers=answers)


ALONE = runs("alone", [working(100)] * 3)


@pytest.mark.parametrize(("middle", "verdict"), [(32, "met"), (34, "missed"), (26, "missed")])
def test_a_share_is_judged_by_its_median_work_in_both_directions(middle, verdict):
    gate = runs("gate", [working(10), working(middle), working(90)])
    summary = summarise(metadata(LOOP, share_error=3), ALONE + gate)
    assert [check.verdict for check in summary.checks] == [verdict]
    assert summary.passed == (verdict == "met")
    assert summary.rows[1].stats["work"] == pytest.approx((middle, 10, 90, 3))


def test_settling_is_when_the_share_enters_the_band_for_good():
    def settling(trace):
        return figures.settling_time(figures.share_over_time(trace.stamps, 5, 100), 30, 5)

    assert settling(working(30)) == 0
    assert settling(working(30, burst=2)) == pytest.approx(1.95)
    assert settling(working(30, burst=3.9)) == settling(working(40)) == math.inf


@pytest.mark.parametrize("flaw", ["failed repeat", "no baseline", "unavailable", "not run"])
def test_unknown_is_a_failure(flaw):
    card, gate = metadata(LOOP, share_error=3), runs("gate", [working(30)] * 3)
    assert summarise(card, ALONE + gate).passed
    if flaw == "failed repeat":
        gate[1].error = "it died"
    if flaw == "unavailable":
        card.unavailable["e"] = {"gate": "because"}
    kept = {"no baseline": gate, "not run": ALONE}.get(flaw, ALONE + gate)
    summary = summarise(card, kept)
    assert not summary.passed and summary.checks[0].verdict == "unknown"


def test_a_tail_is_compared_with_that_of_the_same_arrivals_alone():
    alone = runs("alone", map(serving, (0.01, 0.02, 0.04)))
    gate = runs("gate", map(serving, (0.02, 0.04, 0.08)))
    stats = summarise(metadata(SERVER), alone + gate).rows[1].stats
    assert stats["p99_amplification"] == pytest.approx((2, 2, 2, 3))
    assert stats["first_token_p50_ms"].median == pytest.approx(10)
    assert stats["per_token_p50_ms"].median == pytest.approx(30)
    assert "p999_ms" not in stats


@pytest.mark.parametrize(
    ("trace", "verdict"),
    [(serving(0.01), "met"), (serving(0.01, lost=2), "missed"), (serving(0.01, 99), "unknown")],
)
def test_neither_lost_requests_nor_few_samples_flatter_a_tail(trace, verdict):
    card, gate = metadata(SERVER, p99_ms=20), runs("gate", [trace] * 3)
    summary = summarise(card, gate)
    assert summary.checks[0].verdict == verdict
    assert json.loads(dict(documents(summary))["summary.json"])["simulated"]


@pytest.mark.parametrize(
    ("cores", "work", "unmanaged", "is_flagged"),
    [(30, 99, 100, True), (30, 60, 100, False), (30, 60, 62, True), (95, 96, 100, False)],
)
def test_a_limit_that_held_nothing_back_is_flagged(cores, work, unmanaged, is_flagged):
    card = metadata(LOOP | {"cores": cores}, paths=["alone", "unmanaged", "hami-core"])
    everything = ALONE + runs("unmanaged", [working(unmanaged)] * 3)
    everything += runs("hami-core", [working(work)] * 3)
    summary = summarise(card, everything)
    assert [row.limit_had_no_effect for row in summary.rows] == [False, False, is_flagged]
    for name, page in documents(summary):
        assert ("no effect" in page or '_no_effect": true' in page) == is_flagged, name


def test_overhead_is_that_of_the_median_step():
    def stepping(seconds):
        stalled = [(n * seconds + (n > 300), n) for n in range(600)]
        return Trace(unit="steps", stamps=stalled)

    card = metadata({"name": "a", "load": "tiny", "cores": 60}, overhead=3)
    summary = summarise(
        card, runs("alone", [stepping(0.01)] * 3) + runs("gate", [stepping(0.011)] * 3)
    )
    assert summary.checks[0].measured == pytest.approx(10) and not summary.passed
    assert "share_error" not in summary.rows[1].stats and not summary.rows[1].limit_had_no_effect


def test_the_side_by_side_table_hides_no_failure():
    card = metadata(LOOP, paths=["alone", "gate", "pause", "mps", "mig"])
    card.unavailable["e"] = {"mig": "because"}
    gate, pause, mps = (runs(path, [working(32)] * 3) for path in ("gate", "pause", "mps"))
    for run in (pause[0], *mps):
        run.error = "it died"
    everything = ALONE + gate + pause + mps
    page = dict(documents(summarise(card, everything)))["summary.md"]
    assert "| gate | pause | mps |\n" in page and "Unavailable here: mig." in page
    assert "| Share error, points | +2.0 | +2.0 \N{DOUBLE DAGGER} | failed |" in page


def test_the_side_by_side_table_shows_what_a_limit_costs_in_latency():
    def page(tenant, trace):
        card, everything = metadata(tenant), runs("alone", [trace] * 3) + runs("gate", [trace] * 3)
        return dict(documents(summarise(card, everything)))["summary.md"]

    served = page(SERVER, serving(0.008))
    assert "| a (e) | First token p50, ms | 2.00 |" in served
    assert "| a (e) | Per token p99, ms | 6.00 |" in served
    stepped = page(LOOP, Trace(unit="steps", stamps=[(n / 100, n) for n in range(600)]))
    assert "| a at 30 (e) | p99 of a step, ms | 10.00 \N{DAGGER} |" in stepped


@pytest.mark.parametrize(("burst", "is_marked"), [(1, False), (3, True)])
def test_a_share_that_was_sampled_before_it_settled_is_marked(burst, is_marked):
    card, everything = metadata(LOOP), ALONE + runs("gate", [working(30, burst)] * 3)
    page = dict(documents(summarise(card, everything)))["summary.md"]
    assert ("had not settled" in page) == is_marked


def test_users_text_stays_text_and_every_page_says_simulated():
    nasty = "<script>x</script> | ![a](b) & \x1b[2J"
    card, everything = metadata(LOOP, title=nasty), ALONE + runs("gate", [working(30)] * 3)
    card.anomalies.append(Anomaly(kind="failure", where="here", detail=nasty))
    pages = dict(documents(summarise(card, everything)))
    assert all("simulated" in page and "\x1b" not in page for page in pages.values())
    assert "<script" not in pages["report.html"] and "&lt;script" in pages["report.html"]
    assert r"\<script\>x\</script\> \| !\[a\](b)" in pages["summary.md"]
    plot = pages["plots/e.a.share.svg"]
    assert plot in pages["report.html"]
    assert len(ElementTree.fromstring(plot).findall(".//{*}path")) == 2  # The gate and its target.


def test_a_latency_that_never_ends_is_named_but_has_no_bar():
    everything = runs("alone", [serving(0.01)] * 3) + runs("gate", [serving(0.01, lost=2)] * 3)
    plot = dict(documents(summarise(metadata(SERVER), everything)))["plots/e.a.p99.svg"]
    assert "alone: 10.00" in plot and "gpuwarden gate: never" in plot
    assert len(ElementTree.fromstring(plot).findall(".//{*}g[@class='series bars']/*")) == 1


def test_a_repeat_that_was_too_slow_for_a_percentile_is_not_left_out_of_it():
    def stepping(seconds):
        return Trace(unit="steps", stamps=[(n * seconds, n) for n in range(100)])

    gate = runs("gate", map(stepping, (0.1, 0.5, 0.5)))
    stats = summarise(metadata(LOOP), gate).rows[1].stats
    assert stats["p50_ms"].median == 500 and "p95_ms" not in stats


@pytest.mark.parametrize(("rate", "successes", "errors"), [(50, 9, 10), (50, 0, None), (0, 0, 100)])
def test_a_commands_errors_are_rated_only_against_known_successes(rate, successes, errors):
    trace = working(rate)
    trace.operations = [(3, None), *[(3, 0.01)] * successes]
    card = metadata({"name": "a", "load": "command", "command": ["job"]}, error_rate=20)
    assert summarise(card, runs("gate", [trace] * 3)).checks[0].measured == errors


def pair_on_the_gate(load, first, second, baselines):
    card = metadata({"name": "a", "load": load})
    (experiment,) = card.suite.experiment
    experiment.tenant.append(experiment.tenant[0].model_copy(update={"name": "b"}))
    both = {"tenants": ["a", "b"], "traces": {"a": first, "b": second}}
    shared = [run.model_copy(update=both) for run in runs("gate", [first] * 3)]
    return summarise(card, baselines + shared).totals


def test_total_work_weighs_each_tenant_by_its_own_rate_alone_and_needs_them_all():
    slower = {"tenants": ["b"], "traces": {"b": working(10)}}
    baselines = ALONE + [run.model_copy(update=slower) for run in ALONE]
    (total,) = pair_on_the_gate("steady", working(50), working(4), baselines)
    assert total.stats["work"].median == pytest.approx(90)
    (total,) = pair_on_the_gate("steady", working(50), working(4), ALONE)
    assert not total.stats


def test_servers_requests_are_pooled_with_those_that_were_lost():
    (total,) = pair_on_the_gate("model", serving(0.01, 60), serving(0.5, 40, lost=2), [])
    medians = {name: stat.median for name, stat in total.stats.items()}
    assert medians == pytest.approx(
        {"samples": 100, "error_rate": 2, "p50_ms": 10, "p95_ms": 500, "p99_ms": math.inf}
    )


@pytest.mark.parametrize("alone_seconds", [None, 1.0])
def test_a_model_is_not_compared_with_a_run_alone_whose_requests_came_faster(alone_seconds):
    card = metadata({"name": "a", "load": "model"})
    experiment = card.suite.experiment[0].model_copy(update={"alone_seconds": alone_seconds})
    card.suite.experiment[0] = experiment
    both = runs("alone", [serving(0.01)] * 3) + runs("gate", [serving(0.02)] * 3)
    stats = summarise(card, both).rows[1].stats
    assert "p99_ms" in stats and ("p99_amplification" in stats) == (alone_seconds is None)
