"""The agent's own telemetry, against a real InfluxDB and a real Prometheus."""

import itertools
import os
import re
import signal
import socket
import time
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dashboards.shipped import ALERTS
from gpuwarden.sim import SimulatedGpu
from gpuwarden.telemetry.metrics import AGENT, GPU, TENANT
from gpuwarden.text import printable
from loopback import direct
from memory.remote import REFUSED, Remote, serve
from programs import MIB, MS, allocator, busy, python_call
from rig import GPUWARDEN, Job
from servers import InfluxDb, Prometheus
from waiting import eventually

AWKWARD = 'a,b c="d"\\e\n\x1b[2J训练'
FAST = "[telemetry]\ninterval_seconds = 0.25\n"


def to_influx(url: str, more: str = "") -> str:
    return f'{FAST}[influxdb]\nurl = "{url}"\nflush_seconds = 0.2\n{more}'


def scrape(rig) -> list:
    families = text_string_to_metric_families(rig.client.text("/metrics"))
    return [sample for family in families for sample in family.samples]


def figure(rig, name: str, tenant: str | None = None) -> float | None:
    wanted = (f"gpuwarden_{name}", tenant)
    return next((s.value for s in scrape(rig) if (s.name, s.labels.get("tenant")) == wanted), None)


def run_named(rig, name: str, flags: str, function, *arguments) -> Job:
    command = ["run", "--name", name, *flags.split(), "--", *python_call(function, *arguments)]
    return Job(rig.popen([*GPUWARDEN, *command]))


def column(influx, query: str) -> list:
    return [row[-1] for series in influx.query(query) for row in series["values"]]


def test_every_metric_arrives_and_an_awkward_name_stays_text_everywhere(rig, tmp_path):
    with InfluxDb(tmp_path) as influx:
        rig.start_agent(config=to_influx(influx.url))
        flags = "--cores 30 --memory 2Gi --ceiling 50 --weight 2 --swap --memory-request 1Gi"
        run_named(rig, AWKWARD, flags, busy).line()
        rig.simulator.raise_xid(0, 79)
        for measurement in (TENANT, GPU, AGENT):
            wanted = {metric.name for metric in measurement.metrics}
            # Nothing here is swapped out or killed.
            wanted -= {"dcgm_connected", "last_wake_seconds", "last_kill_age_seconds"}
            keys = f"SHOW FIELD KEYS FROM {measurement.name}"
            eventually(
                lambda k=keys, w=wanted: {r[0] for s in influx.query(k) for r in s["values"]} == w
            )
        shown = printable(AWKWARD)
        for measurement in ("gpuwarden_tenant", "gpuwarden_event"):
            assert column(influx, f"SHOW TAG VALUES FROM {measurement} WITH KEY = tenant") == [
                shown
            ]
        assert (
            "XID 79" in column(influx, "SELECT message FROM gpuwarden_event WHERE kind = 'xid'")[0]
        )
        assert column(influx, "SHOW TAG VALUES FROM gpuwarden_gpu WITH KEY = simulated") == ["true"]
    assert figure(rig, "tenant_cores_limit_percent", shown) == 30
    assert figure(rig, "agent_points_rejected_total") == 0
    assert [series["name"] for series in rig.client.request("GET", "/v1/history")["tenants"]] == [
        AWKWARD
    ]
    wide = rig.environment | {"COLUMNS": "200"}
    for text in (rig.cli("top", env=wide).stdout, rig.cli("events").stdout, rig.log()):
        assert shown in text and "\x1b" not in text


def check_hamis_panels(prometheus) -> None:
    """Queries of the kinds that HAMi's dashboard makes, with its joins and its variables."""
    card, used = SimulatedGpu().memory_mib * MIB, SimulatedGpu().context_mib * MIB
    [limit] = prometheus.query("hami_gpu_memory_limit_bytes")
    on_node, namespace = f'{{node="{limit["metric"]["node"]}"}}', '{namespace="gpuwarden"}'
    of_node = f"and on (device_uuid) hami_gpu_memory_limit_bytes{on_node}"
    for query, wanted in {
        f"hami_gpu_memory_limit_bytes{on_node}": [1.5 * card],
        f"hami_gpu_memory_allocated_bytes{on_node}": [3072 * MIB],
        f"hami_node_gpu_memory_allocated_ratio{on_node}": [3072 * MIB / (1.5 * card)],
        f"hami_gpu_core_allocated_ratio{on_node}": [40],
        f"hami_gpu_core_limit_ratio{on_node}": [100],
        f"hami_gpu_shared_count{on_node}": [3],
        f"hami_host_gpu_memory_used_bytes >= bool {3 * used} {of_node}": [1],
        f"count(hami_host_gpu_utilization_ratio {of_node})": [1],
        f"hami_vgpu_memory_used_bytes{namespace} / hami_vgpu_memory_limit_bytes{namespace}": [
            used / (2048 * MIB),
            used / (1024 * MIB),
        ],
    }.items():
        found = sorted(float(series["value"][1]) for series in prometheus.query(query))
        assert found == pytest.approx(wanted), query


def test_prometheus_scrapes_a_series_for_each_tenant_that_outlasts_a_restart(rig, tmp_path):
    port = rig.port()
    config = f"{FAST}[prometheus]\nport = {port}\nhami_names = true"
    config += "\n[[gpu]]\nindex = 0\nmemory_overcommit = 150"
    with Prometheus(tmp_path, f"127.0.0.1:{port}") as prometheus:
        rig.start_agent(config=config)
        for name, flags, load in (
            ("a", "--cores 10 --memory 1Gi", busy),
            ("b", "--cores 30 --memory 2Gi", busy),
            ("c", "", allocator),
        ):
            run_named(rig, name, flags, load).line()

        def by(label: str, query: str) -> dict:
            return {s["metric"][label]: float(s["value"][1]) for s in prometheus.query(query)}

        shares = pytest.approx({"a": 10, "b": 30, "c": 0}, abs=3)
        eventually(lambda: by("tenant", "gpuwarden_tenant_usage_percent") == shares, 40)
        eventually(lambda: by("pod", "hami_container_device_utilization_ratio") == shares)
        rates = "100 * rate(gpuwarden_tenant_gpu_seconds_total[4s])"
        eventually(lambda: by("tenant", rates) == shares, 20)
        check_hamis_panels(prometheus)
        idle = by("tenant", "gpuwarden_tenant_idle_seconds")
        assert idle["c"] > idle["a"] == idle["b"] == 0

    def identities() -> set:
        steady = (s for s in scrape(rig) if s.name.endswith("memory_used_bytes"))
        return {(sample.name, *sorted(sample.labels.items())) for sample in steady}

    before = identities()
    assert not any("tenant" in s.labels for s in scrape(rig) if s.name.startswith("gpuwarden_gpu"))
    rig.stop_agent()
    rig.start_agent(config=config)
    eventually(lambda: identities() == before)
    with pytest.raises(urllib.error.HTTPError, match="404"):  # That port has no token.
        direct.open(f"http://127.0.0.1:{port}/v1/tenants")


def test_no_point_is_lost_to_an_outage_with_a_restart_in_it(rig, tmp_path):
    with InfluxDb(tmp_path) as influx:
        config, produced = to_influx(influx.url), set()
        rig.start_agent(config=config)
        jobs = [rig.run(f"--name t{share} --cores {share}", busy, MS, 50) for share in (30, 60)]
        shares = {job.pid: share for job, share in zip(jobs, (30, 60), strict=True)}

        def holds_its_shares() -> None:
            rig.settles(shares, within=3)
            tenants = rig.client.request("GET", "/v1/history")["tenants"]
            produced.update((series["name"], at) for series in tenants for at in series["time"])

        holds_its_shares()
        influx.stop()
        holds_its_shares()
        eventually(lambda: rig.events("influxdb_problem") and figure(rig, "agent_spool_bytes"))
        assert rig.stop_agent() == 0
        rig.settles(shares, within=3)
        rig.start_agent(config=config)
        holds_its_shares()
        influx.start()

        def stored() -> set:
            found = influx.query("SELECT memory_kills FROM gpuwarden_tenant GROUP BY tenant")
            return {(s["tags"]["tenant"], row[0]) for s in found for row in s["values"]}

        assert len(produced) > 40
        eventually(lambda: {(name, round(at * 1e9)) for name, at in produced} <= stored(), 60)
        kinds = column(influx, "SHOW TAG VALUES FROM gpuwarden_event WITH KEY = kind")
        assert "influxdb_problem" in kinds
        assert column(influx, "SELECT sum(points_dropped) FROM gpuwarden_agent") == [0]


def test_a_full_disk_stops_only_the_spool(rig, tmp_path, small_disk):
    folder, succeeds = small_disk
    assert succeeds("mkdir disk/spool && ! cat /dev/zero > disk/filler")
    rig.paths.spool.symlink_to(folder)
    with InfluxDb(tmp_path) as influx:
        influx.stop()
        rig.start_agent(config=to_influx(influx.url))
        job = rig.run("--name t --cores 30", busy, MS, 50)
        eventually(lambda: "No space" in str(rig.events("influxdb_problem")))
        rig.set("t", cores=60)
        rig.settles({job.pid: 60}, within=3)
        assert figure(rig, "agent_spool_bytes") == 0 < figure(rig, "tenant_usage_percent", "t")
        influx.start()
        eventually(
            lambda: influx.query("SELECT * FROM gpuwarden_event WHERE kind = 'run_started'"), 60
        )


def test_a_hung_server_delays_neither_control_nor_exit_and_the_token_stays_secret(rig, tmp_path):
    token = tmp_path / "token"
    token.write_text("writer:very-secret-word\n")
    with InfluxDb(tmp_path, login="writer:very-secret-word") as influx:
        rig.start_agent(config=to_influx(influx.url, f'token_file = "{token}"'))
        eventually(lambda: figure(rig, "agent_points_written_total"))
        os.kill(influx.process.pid, signal.SIGSTOP)
        try:
            job = rig.run("--no-shim --cores 30", busy)
            rig.settles({job.pid: 30}, within=4)
            shown = rig.cli("config", "check", str(rig.directory / "config.toml")).stdout
            assert rig.stop_agent() == 0
        finally:
            os.kill(influx.process.pid, signal.SIGCONT)
    assert "influxdb" in shown and "very-secret" not in shown + rig.log()


def check_what_alerts_read(rig) -> None:
    run_named(rig, "over", "--memory 100Mi --no-shim --on-overrun warn", allocator).line()
    rig.simulator.raise_xid(0, 31)
    eventually(lambda: figure(rig, "tenant_over_cap", "over") and figure(rig, "gpu_last_xid"))
    assert figure(rig, "tenant_over_cap", "refused") == 0
    assert figure(rig, "agent_last_kill_age_seconds") < 60
    assert figure(rig, "gpu_last_fault_age_seconds") is None
    rig.simulator.raise_xid(0, 48)
    read = set(re.findall(r"gpuwarden_\w+", " ".join(rule["expr"] for rule in ALERTS.values())))
    eventually(lambda: read <= {sample.name for sample in scrape(rig)})


def test_a_tenants_owner_can_see_that_it_was_slowed_refused_and_killed(rig):
    rig.start_agent(config=FAST)
    for name, flags in (("gated", "--cores 20"), ("paused", "--cores 20 --no-shim")):
        run_named(rig, name, flags, busy).line()
    assert figure(rig, "agent_last_kill_age_seconds") is None
    assert Remote(run_named(rig, "refused", "--memory 1Gi --swap", serve))("take(2000)") == REFUSED
    assert run_named(rig, "killed", "--memory 100Mi --no-shim", allocator).process.wait(10)
    eventually(lambda: "killed" not in rig.cli("status").stdout)
    eventually(lambda: figure(rig, "tenant_processes", "killed") == 0)
    assert figure(rig, "tenant_memory_kills_total", "killed") == 1
    assert figure(rig, "tenant_memory_refusals_total", "refused") == 1
    assert figure(rig, "tenant_throttled_seconds_total", "refused") == 0
    check_what_alerts_read(rig)
    for name, path in (("gated", "gate"), ("paused", "pause")):
        assert figure(rig, f"tenant_on_{path}", name) == 1

        def part_throttled(name=name) -> float:
            began, before = time.monotonic(), figure(rig, "tenant_throttled_seconds_total", name)
            time.sleep(2)
            after = figure(rig, "tenant_throttled_seconds_total", name)
            return (after - before) / (time.monotonic() - began)

        eventually(lambda: 0.6 < part_throttled() < 0.95, 20)


def test_an_unreadable_card_gives_no_figures_rather_than_zeros(rig):
    rig.start_agent(config=FAST)
    run_named(rig, "t", "--cores 30", busy).line()
    eventually(lambda: figure(rig, "tenant_usage_percent", "t"))
    rig.simulator.lose_gpu(0)
    eventually(lambda: figure(rig, "gpu_readable") == 0 and figure(rig, "gpu_power_watts") is None)
    unknown = ("usage_percent", "memory_used_bytes", "throttled", "gpu_seconds_total")
    assert [figure(rig, f"tenant_{name}", "t") for name in unknown] == [None] * 4
    assert figure(rig, "gpu_utilization_percent") is None
    [series] = rig.client.request("GET", "/v1/history?points=1&tenant=t")["tenants"]
    assert series["usage_percent"] == [None]
    assert "?" in rig.cli("top").stdout


def test_shares_that_add_up_to_over_the_card_show_their_scaled_targets(node):
    node.client.request("PATCH", "/v1/gpus/0", {"admission": False})
    for name in "ab":
        run_named(node, name, "--cores 80", busy, MS, 50).line()
    eventually(lambda: [node.use(name).get("target") for name in "ab"] == [50, 50], 20)
    times = node.client.request("GET", "/v1/history")["gpus"][0]["time"]
    assert all(earlier < later for earlier, later in itertools.pairwise(times))


def test_a_taken_port_and_a_missing_token_do_not_keep_limits_from_holding(rig):
    stopped = InfluxDb(rig.directory / "influxdb")
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        more = f'token_file = "{rig.directory}/later"\n[prometheus]\nport = {port}'
        rig.start_agent(config=to_influx(stopped.url, more))
        eventually(lambda: str(port) in str(rig.events("agent_problem")))
        eventually(lambda: "token" in str(rig.events("influxdb_problem")))

    def is_served() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(is_served)
