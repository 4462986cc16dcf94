"""The files in grafana/ agree with their generator, with each other and with the metrics."""

import re
import subprocess
import sys

from dashboards import published
from dashboards.shipped import DASHBOARDS, FOLDER, RULES, panels, read_yaml
from gpuwarden.model.kills import KILLS
from gpuwarden.telemetry.metrics import MEASUREMENTS

SERVICES = read_yaml("compose.yaml")["services"]


def every_query():
    for dashboard in DASHBOARDS.values():
        yield from (v["query"] for v in dashboard["templating"]["list"] if v["type"] == "query")
        yield from (layer["target"]["query"] for layer in dashboard["annotations"]["list"])
        yield from (target["query"] for panel in panels(dashboard) for target in panel["targets"])
    yield from (rule["data"][0]["model"]["query"] for rule in RULES.values())


def test_the_committed_dashboards_are_current(tmp_path):
    subprocess.run([sys.executable, "-B", FOLDER / "generator/generate.py", tmp_path], check=True)
    fresh, committed = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, FOLDER / "dashboards")
    )
    assert committed == fresh, "run python grafana/generator/generate.py"


def test_queries_name_only_what_is_in_the_table_of_metrics():
    """InfluxDB takes a misspelt name for an empty one, which an OR or a filter would hide."""
    for influxql in every_query():
        known = set(re.findall(r'AS "([^"]+)"', influxql))
        for each in MEASUREMENTS:
            if f'"{each.name}"' in influxql:
                known |= {each.name, *each.tags, *(metric.name for metric in each.metrics)}
        assert set(re.findall(r'"([^"]+)"', influxql)) <= known, influxql


def test_links_encode_the_name_and_set_a_variable_of_their_dashboard():
    urls = {
        link["url"]
        for dashboard in DASHBOARDS.values()
        for panel in panels(dashboard)
        for override in panel["fieldConfig"]["overrides"]
        for setting in override["properties"]
        if setting["id"] == "links"
        for link in setting["value"]
    }
    variables = {
        d["uid"]: [v["name"] for v in d["templating"]["list"]] for d in DASHBOARDS.values()
    }
    assert urls
    for url in urls:
        uid, name = re.match(r"/d/(.+)\?var-(\w+)=\$\{__value.raw:percentencode\}&", url).groups()
        assert name in variables[uid]


def test_the_stack_is_pinned_and_private():
    assert SERVICES["grafana"]["image"].endswith(f":{published.VERSION}")
    for service in SERVICES.values():
        assert re.fullmatch(r"[\w/]+:\d+\.\d+\.\d+", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        secrets = [value for name, value in service["environment"].items() if "PASSWORD" in name]
        assert secrets and all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in secrets)


def test_the_stack_is_wired_together():
    influxdb, grafana = (SERVICES[name]["environment"] for name in ("influxdb", "grafana"))
    [source] = read_yaml("provisioning/datasources/gpuwarden.yaml")["datasources"]
    [provider] = read_yaml("provisioning/dashboards/gpuwarden.yaml")["providers"]
    settings = [source["url"], source["user"], source["secureJsonData"]["password"]]
    assert [grafana[setting.removeprefix("$")] for setting in settings] == [
        "http://influxdb:8086",
        influxdb["INFLUXDB_READ_USER"],
        influxdb["INFLUXDB_READ_USER_PASSWORD"],
    ]
    assert source["jsonData"]["dbName"] == influxdb["INFLUXDB_DB"]
    assert f"./dashboards:{provider['options']['path']}:ro" in SERVICES["grafana"]["volumes"]
    assert {rule["data"][0]["datasourceUid"] for rule in RULES.values()} == {source["uid"]}


def test_every_way_of_ending_a_process_is_marked():
    for dashboard in DASHBOARDS.values():
        (kills,) = (each for each in dashboard["annotations"]["list"] if each["name"] == "Kills")
        assert all(kind in kills["target"]["query"] for kind in KILLS)
