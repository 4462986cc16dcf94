"""Every shipped query, on what a real agent wrote to a real InfluxDB."""

import os
import pwd
import re
import signal
import time
from contextlib import suppress
from statistics import mean

import pytest

from dashboards.imitation import Page, column, evaluate, rows
from dashboards.shipped import DASHBOARDS, RULES, panels, titled
from gpuwarden.load.cuda import CudaError
from gpuwarden.sim import SimulatedGpu
from programs import MIB, allocator, busy, open_gpu, python_call
from rig import GPUWARDEN, Job
from servers import InfluxDb
from waiting import eventually

AWKWARD = "a, \"b\" 'c' d/e\\f\\/ (.*|[$^+?{ <b>训练</b>"
CARD = SimulatedGpu()
TARGETS = {"plain": 30, AWKWARD: 60}
CONFIG = """
    telemetry = {{ interval_seconds = 0.2, node = "rack.1/a" }}
    influxdb = {{ url = "{url}", flush_seconds = 0.1 }}
    dcgm = {{ mode = "off" }}
"""
ABSENT_WITHOUT_DCGM = {("Connections", "DCGM")}


def refused_swapped_then_busy() -> None:
    cuda, _ = open_gpu()
    with suppress(CudaError):
        cuda.allocate(8192 * MIB)
    address = cuda.allocate(16 * MIB)
    print("ready")
    input()
    cuda.read(address, 1)
    cuda.free(address)
    busy()


def fills_the_card_then_busy() -> None:
    cuda, _ = open_gpu()
    cuda.free(cuda.allocate(cuda.memory_info()[0] - 4 * MIB))
    busy()


def run_awkward(rig, flags: str, function) -> Job:
    command = [*GPUWARDEN, "run", "--name", AWKWARD, *flags.split(), "--", *python_call(function)]
    job = Job(rig.popen(command))
    assert job.line() == "ready"
    return job


def play_out_a_bad_day(rig) -> None:
    """The awkward tenant is killed, starts again, is refused, swapped and given a new share."""
    doomed = run_awkward(rig, "--no-shim --memory 1Gi", allocator)
    doomed.say("2000")
    assert doomed.process.wait(20) == 128 + signal.SIGKILL
    awkward = run_awkward(rig, "--cores 50 --memory 4Gi --swap", refused_swapped_then_busy)
    rig.run("--name plain --cores 30", fills_the_card_then_busy).line()
    awkward.say()
    assert awkward.line() == "ready"
    rig.set(AWKWARD, cores=60)
    rig.simulator.raise_xid(0, 31)
    eventually(lambda: rig.events("xid") and rig.events("memory_refused"))


def first_chart(page: Page) -> list[dict[str, float]]:
    """Each tenant's mean usage, and mean target. The killed run's zeros have no target."""
    usage, targets = (page.panel("Utilisation against target", n) for n in (0, 1))
    limited = [series["tags"] for series in targets]
    return [
        {s["tags"]["tenant"]: mean(column(s)) for s in answer if s["tags"] in limited}
        for answer in (usage, targets)
    ]


def on_target(targets: dict[str, int]) -> list:
    return [pytest.approx(targets, abs=3), pytest.approx(targets)]


def settled_window(database: InfluxDb, after: float) -> tuple[float, float]:
    """Two seconds in a row on target. A stall of the test machine only puts that off."""
    seen = []
    for _ in range(15):
        start, after = after, after + 2
        later = f'SELECT "processes" FROM "gpuwarden_tenant" WHERE time > {int(after * 1000)}ms'
        eventually(lambda later=later: database.query(later) or time.sleep(0.1), 30)
        seen.append(first_chart(Page(database, "fleet", start, after)))
        if seen[-1] == on_target(TARGETS):
            return start, after
    pytest.fail(f"wanted {TARGETS}, got {seen}")


def check_panel(page: Page, panel: dict) -> None:
    title = panel["title"]
    for target in panel["targets"]:
        answer = page.ask(target["query"])
        assert answer, title
        names = answer[0]["columns"][1:]
        empty = {(title, name) for name in names if not any(column(s, name) for s in answer)}
        assert empty - {("Events", "namespace")} <= ABSENT_WITHOUT_DCGM
        for series in answer:
            tags = series.get("tags", {})
            assert all(text for tag, text in tags.items() if tag != "namespace"), title
            assert set(re.findall(r"\$tag_(\w+)", target.get("alias", ""))) <= tags.keys(), title
        if panel["type"] == "table":
            arranged = panel["transformations"][0]["options"]["indexByName"]
            assert arranged.keys() - {"Time"} == {*names, *tags}, title


def check_page(page: Page) -> None:
    assert [name for name, found in page.options.items() if not found] == ["namespace"]  # No pods.
    for panel in panels(page.dashboard):
        check_panel(page, panel)
    for layer in page.dashboard["annotations"]["list"]:
        marks, target = page.marks(layer["name"]), layer["target"]
        assert marks, layer["name"]
        for mark in marks:
            assert set(target["tagsColumn"].split(",")) <= mark.keys()
            assert None not in mark.values(), "Grafana would drop it"
            assert "<b>" not in mark[target["textColumn"]], "Grafana would render it as HTML"


def check_the_owner_learns_why(page: Page) -> None:
    for title in ("Allocations refused", "Processes killed"):
        assert [row["sum"] for row in rows(page.panel(title))] == [1], title
    [delay] = (value for series in page.panel("Wake-up delay") for value in column(series))
    assert 0 < delay < 30
    events = rows(page.panel("Events"))
    assert {event["tenant"] for event in events} == {AWKWARD, None}
    kinds = {"run_started", "memory_kill", "memory_refused", "limits_changed", "xid"}
    assert kinds <= {event["kind"] for event in events}
    mappings = titled(page.dashboard, "State")["fieldConfig"]["defaults"]["mappings"]
    coloured = "|".join(mapping["options"]["pattern"] for mapping in mappings)
    assert any(re.fullmatch(coloured, row["last"] or "") for row in rows(page.panel("State")))


def test_every_query_has_data_and_the_first_chart_is_on_target(rig, tmp_path):
    with InfluxDb(tmp_path) as database:
        began = time.time()
        rig.start_agent(config=CONFIG.format(url=database.url), gpus=[CARD, CARD])
        play_out_a_bad_day(rig)
        window = settled_window(database, time.time() + 1.5)
        rig.stop_agent()
        whole = began, time.time()

        one = {"node": ["rack.1/a"], "gpu": ["0"], "tenant": [AWKWARD]}
        for name in DASHBOARDS:
            check_page(Page(database, name, *whole, **one))
            assert first_chart(Page(database, name, *window, **one)) == on_target({AWKWARD: 60})
        for name, chosen in [("fleet", {}), ("node", {}), ("node", {"tenant": list(TARGETS)})]:
            check_page(Page(database, name, *whole, **chosen))
            assert first_chart(Page(database, name, *window, **chosen)) == on_target(TARGETS)
        owners = Page(database, "tenant", *whole, tenant=[AWKWARD])
        check_page(owners)
        check_the_owner_learns_why(owners)
        assert owners.options["gpu"] == ["0"]

        shared, unused = (Page(database, "node", *whole, gpu=[gpu]) for gpu in "01")
        for title in ("Card time saved by sharing", "Tenant time slowed by sharing"):
            assert rows(shared.panel(title))[0]["sum"] > 2
            assert rows(unused.panel(title))[0]["sum"] == 0

        other_gpu = Page(database, "node", *whole, gpu=["1"])
        assert other_gpu.marks("Limit changes") and not other_gpu.marks("Kills")

        bill = rows(Page(database, "fleet", *whole).panel("GPU-seconds by tenant"))
        charged = [(r["tenant"], r["GPU-seconds"] > 0.5, r["kills"], r["refusals"]) for r in bill]
        assert sorted(charged) == [(AWKWARD, True, 1, 1), ("plain", True, 0, 0)]
        [own] = rows(Page(database, "fleet", *whole).panel("GPU-hours by owner"))
        assert own["owner"] == pwd.getpwuid(os.getuid()).pw_name
        assert own["GPU-hours"] == pytest.approx(sum(row["GPU-hours"] for row in bill))

        verdicts = {name: evaluate(database, rule, whole[1]) for name, rule in RULES.items()}
    for name, instances in verdicts.items():
        quoted = set(re.findall(r"\$labels\.(\w+)", RULES[name]["annotations"]["summary"]))
        assert instances, name
        assert all(quoted <= i.labels.keys() for i in instances), name
        assert {k for i in instances for k, text in i.labels.items() if not text} <= {"namespace"}
    assert [i.labels["gpu"] for i in verdicts["xid"] if i.firing] == ["0"]
    assert [i.firing for i in verdicts["agent-silent"]] == [False]
    assert min(i.value for i in verdicts["near-memory-cap"]) == 100 * CARD.context_mib / 4096
