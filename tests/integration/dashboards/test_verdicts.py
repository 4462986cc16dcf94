"""Alerts and the off-target column, on made-up histories too long to play out with an agent."""

import re

import pytest

from dashboards.imitation import Page, evaluate, rows
from dashboards.shipped import RULES, titled
from loopback import direct
from servers import DATABASE, InfluxDb

NOW = 1_750_000_020  # on a minute, so that the newest bucket is empty
HOUR = 3600


def use(usage: float, target: float | None = 30, throttled: int = 0, unmet: int = 0) -> str:
    share = f",target_percent={target}" if target else ""
    return f"usage_percent={usage},throttled={throttled}i,share_unmet={unmet}i,processes=1i{share}"


def memory(used: int, cap: int | None) -> str:
    return f"memory_used_bytes={used}i" + (f",memory_limit_bytes={cap}i" if cap else "")


# A tenant's points take these values in turn.
SHARES = {
    "held": [use(31, throttled=1)],
    "noisy": [use(18, throttled=1), use(42, throttled=1)],
    "idle": [use(2)],
    "bursty": [use(20, throttled=1, unmet=1), use(4)],
    "unlimited": [use(90, target=None)],
    "crowded": [use(12, unmet=1)],
    "starved": [use(10, throttled=1, unmet=1)],
    "escaped": [use(70)],
}
OFF_TARGET = {"crowded": -18, "starved": -20, "escaped": 40}
MEMORY = {"roomy": [memory(80, 100)], "tight": [memory(95, 100)], "uncapped": [memory(99, None)]}
IDLE = {
    "hoarder": ["memory_idle_bytes=700i,idle_seconds=3600,processes=1i"],
    "napper": ["memory_idle_bytes=50i,idle_seconds=90,processes=1i"],
    # The newest point comes first.
    "woken": ["memory_idle_bytes=0i,idle_seconds=0,processes=1i"]
    + ["memory_idle_bytes=9i,idle_seconds=70,processes=1i"] * 119,
}
TWINS = {"red": 20, "blue": 50}
SILENT_FOR = {"live": 1, "restarting": 70, "silent": 200, "long-silent": 20 * HOUR}


def history():
    def series(key: str, values: list[str], ended: int = 1):
        return (f"{key} {values[n % len(values)]} {NOW - ended - n}" for n in range(120))

    tenant = "gpuwarden_tenant,node=live,gpu=0,tenant"
    for name, values in (SHARES | MEMORY).items():
        yield from series(f"{tenant}={name},tenant_id={name}", values)
    for name, values in IDLE.items():
        yield from series(f"gpuwarden_tenant,node=idle,gpu=0,tenant={name},owner=ann", values)
    yield from series(f"{tenant}=held,tenant_id=last-run", ["usage_percent=0,processes=0i"])
    for namespace, seconds in TWINS.items():
        key = f"gpuwarden_tenant,node=pods,gpu=0,tenant=web/main,namespace={namespace}"
        yield f"{key},tenant_id={namespace} gpu_seconds={seconds},{memory(seconds, 100)} {NOW - 1}"
    for node, seconds in SILENT_FOR.items():
        yield from series(f"gpuwarden_agent,node={node}", ["uptime_seconds=1"], seconds)
    for gpu, ago in enumerate([HOUR, 300]):
        yield from series(f"gpuwarden_gpu,node=live,gpu={gpu}", ["xid_errors=0i"])
        yield f"gpuwarden_gpu,node=live,gpu={gpu} xid_errors=1i {NOW - ago}"
    yield f'gpuwarden_event,node=live,tenant=held,kind=limits_changed message="60" {NOW - 5}'


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with InfluxDb(tmp_path_factory.mktemp("influxdb")) as database:
        url = f"{database.url}/write?db={DATABASE}&precision=s"
        direct.open(url, "\n".join(history()).encode()).close()
        yield database


def firing(database, rule: str, label: str, now: float = NOW) -> dict[str, float]:
    instances = evaluate(database, RULES[rule], now)
    return {each.labels[label]: each.value for each in instances if each.firing}


def test_off_target_spares_a_tenant_that_is_below_by_choice(database):
    assert firing(database, "off-target", "tenant") == pytest.approx(OFF_TARGET)


def test_the_tenants_table_agrees_with_the_alert(database):
    table = rows(Page(database, "fleet", NOW - 60, NOW, node=["live"]).panel("Tenants"))
    assert {row["tenant_id"]: row["off target"] for row in table} == pytest.approx(
        {"held": 1, "noisy": 0, "idle": 0, "bursty": 0, "unlimited": None} | OFF_TARGET
    )


def test_the_top_row_counts_who_is_short_and_what_is_idle(database):
    page = Page(database, "fleet", NOW - 60, NOW)
    short = ("bursty", "crowded", "starved")  # The first is short for just half of the time.
    assert rows(page.panel("Tenants short of their share"))[0]["sum"] == len(short)
    assert rows(page.panel("Memory held idle"))[0]["sum"] == 750
    idle = rows(page.panel("Who holds memory idle"))
    assert {r["tenant"]: (r["owner"], r["idle memory"], r["idle for"]) for r in idle} == {
        "hoarder": ("ann", 700, 3600),
        "napper": ("ann", 50, 90),
        "woken": ("ann", 0, 0),
    }


def test_all_needs_no_match_on_a_tag_that_no_point_has_had(database):
    """To InfluxDB 3, every comparison with such a tag is false."""
    page = Page(database, "fleet", NOW - 60, NOW)
    asked = [titled(page.dashboard, title)["targets"][0] for title in ("Tenants", "Events")]
    for each in (*asked, page.dashboard["templating"]["list"][-1]):
        unmatched, count = re.subn(r"\"(namespace|owner)\" (=~ \S+|= '')", "1 = 0", each["query"])
        assert count and page.ask(unmatched) == page.ask(each["query"]) != []


def test_near_the_cap(database):
    assert firing(database, "near-memory-cap", "tenant") == {"tight": 95}


@pytest.mark.parametrize("past_the_minute", [0, 30])
def test_a_silent_node_fires_among_live_ones(database, past_the_minute):
    silent = firing(database, "agent-silent", "node", NOW + past_the_minute)
    assert silent.keys() == {"silent", "long-silent"}


def test_only_a_recent_xid_fires(database):
    assert firing(database, "xid", "gpu") == {"1": 1}


def test_a_limit_change_shows_before_any_event_has_had_a_gpu_tag(database):
    page = Page(database, "node", NOW - 60, NOW, node=["live"], gpu=["1"])
    assert [mark["tenant"] for mark in page.marks("Limit changes")] == ["held"]


def test_pods_of_one_name_are_charged_shown_and_alerted_on_apart(database):
    def page(name: str, **chosen: list[str]) -> Page:
        return Page(database, name, NOW - 60, NOW, tenant=["web/main"], **chosen)

    charged = rows(page("fleet").panel("GPU-seconds by tenant"))
    assert {row["namespace"]: row["GPU-seconds"] for row in charged} == TWINS
    assert page("tenant").options["namespace"] == sorted(TWINS)
    assert rows(page("tenant", namespace=["red"]).panel("GPU time"))[0]["sum"] == TWINS["red"]
    instances = evaluate(database, RULES["near-memory-cap"], NOW)
    twins = (each for each in instances if each.labels["tenant"] == "web/main")
    assert {each.labels["namespace"]: each.value for each in twins} == TWINS
