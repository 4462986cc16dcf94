"""The Prometheus alert rules, judged by promtool on made-up histories of one sample a minute."""

import json
import subprocess

from dashboards.shipped import ALERTS, ALERTS_FILE
from servers import PROGRAMS, need_servers

NODE = {"node": "n", "job": "gpuwarden", "instance": "n:9394"}
CARD = NODE | {"gpu": "0"}
TENANT = CARD | {"tenant": "web", "namespace": "red"}
POD = {"node": "n", "job": "pods", "instance": "old"}
UNSCRAPED = {"job": "gpuwarden", "instance": "n:9394"}
LABELS = {"tenant": TENANT, "gpu": CARD, "agent": NODE}


def series(labels: dict | None = None, **values: str) -> list[dict]:
    """Our metrics are named without `gpuwarden_`, and by default have their subject's labels."""
    listed = []
    for name, history in values.items():
        own = LABELS.get(name.split("_")[0])
        pairs = ",".join(f'{key}="{text}"' for key, text in (labels or own).items())
        listed.append({"series": f"{'gpuwarden_' * bool(own)}{name}{{{pairs}}}", "values": history})
    return listed


def case(name: str, alert: str, history: list[dict], at: dict[int, tuple | None]) -> dict:
    """`at` gives, by the minute, the labels and summary of what fires."""
    alert = f"Gpuwarden{alert}"

    def expected(labels: dict, summary: str) -> dict:
        severity = ALERTS[alert]["labels"]
        return {"exp_labels": labels | severity, "exp_annotations": {"summary": summary}}

    checks = [
        {
            "eval_time": f"{minute}m",
            "alertname": alert,
            "exp_alerts": [expected(*firing)] if firing else [],
        }
        for minute, firing in at.items()
    ]
    return {"name": name, "input_series": history, "alert_rule_test": checks}


def shares():
    short = TENANT, "Neighbours keep red/web below its share of n GPU 0."
    for name, unmet, processes, at in [
        ("short, and then mended", "1x14 0x10", "1x25", {4: None, 6: short, 19: None}),
        ("short now and then", "0 0 1 0 0 0 1 0 0 0 1 0", "1x11", {11: None}),
        ("short, and then gone", "1x9 0", "1x9 0", {9: short, 10: None}),
    ]:
        history = series(tenant_share_unmet=unmet, tenant_processes=processes)
        yield case(name, "ShareNotMet", history, at)
    over = TENANT, "red/web stays over its memory cap on n GPU 0."
    history = series(tenant_over_cap="0 1 0 1 1 1 0")
    yield case("over its cap", "TenantOverCap", history, {1: None, 5: over, 6: None})


def kills():
    named = TENANT, "The agent on n ended a process of red/web. `gpuwarden events` says why."
    unnamed = NODE, "The agent on n ended a process. `gpuwarden events` says why."
    at_15 = "_x15 30+60x15"
    for name, counter, age, at in [
        ("a kill", "0x14 1x15", at_15, {14: None, 15: named, 24: named, 25: None}),
        ("at its first scrape", "_x15 1 stale", at_15, {15: named, 24: named, 25: None}),
        ("at the agent's first scrape", "1", "5", {0: named}),
        ("a second kill", "1x14 2x5", "900+60x14 30+60x5", {14: None, 15: named}),
        ("gone before the scrape", "_", at_15, {14: None, 15: unnamed, 25: None}),
        ("beside an old kill", "1x30", at_15, {15: unnamed}),
        ("an old kill, newly scraped", "1x5", "9000+60x5", {3: None}),
    ]:
        history = series(tenant_memory_kills_total=counter, agent_last_kill_age_seconds=age)
        yield case(name, "Kill", history, at)


def cards():
    lost = CARD, "n GPU 0 cannot be read, so nothing on it is paused or killed."
    history = series(gpu_readable="1 0 1 0 0 0 1")
    yield case("unreadable", "CardUnreadable", history, {1: None, 5: lost, 6: None})
    fault = (
        CARD,
        "n GPU 0 reported an XID error in the last hour. `gpuwarden events` has its number.",
    )
    history = series(gpu_last_fault_age_seconds="_ 10 3599 3659")
    yield case("a fault", "CardFault", history, {0: None, 1: fault, 2: fault, 3: None})
    slowed = CARD, "Heat or a hardware fault lowers the clocks of n GPU 0."
    for cause, firing in [("heat", slowed), ("hardware", slowed), ("power", None)]:
        history = series(None, **{f"gpu_slowed_by_{cause}": "1x10 0"})
        yield case(cause, "CardSlowed", history, {9: None, 10: firing, 11: None})


def agents():
    down = UNSCRAPED, "The agent on n:9394 does not answer."
    history = series(UNSCRAPED, up="1 0x9") + series(agent_uptime_seconds="5 stale")
    yield case("down", "AgentDown", history, {3: None, 4: down})
    yield case("down for over a day", "AgentDown", series(UNSCRAPED, up="0x5"), {5: down})
    history = series(UNSCRAPED, up="1 0 0 1x5") + series(agent_uptime_seconds="5 stale _ 1+60x5")
    yield case("restarted", "AgentDown", history, {2: None, 8: None})
    yield case("another job", "AgentDown", series({"job": "web"}, up="0x5"), {5: None})
    gone, old_pod = (POD, "The agent on n does not answer."), {"agent_uptime_seconds": "5 stale"}
    for name, more, firing in [
        ("its pod is gone", [], gone),
        ("its node stays", series({"node": "n"}, kube_node_info="1x20"), gone),
        ("its node is removed", series({"node": "n"}, kube_node_info="1 1 stale"), None),
        ("its pod is replaced", series(agent_uptime_seconds="_ _ 1+60x20"), None),
    ]:
        yield case(name, "AgentDown", series(POD, **old_pod) + more, {3: None, 15: firing})

    lax = NODE, "The agent on n is in a dry run, or a control loop is stuck."
    for name, dry_run, age, firing in [
        ("a dry run", "1x5", "0.2x5", lax),
        ("a stuck loop", "0x5", "20+60x5", lax),
        ("one slow tick", "0x5", "0.2x4 30", None),
    ]:
        history = series(agent_dry_run=dry_run, agent_tick_age_seconds=age)
        yield case(name, "AgentNotEnforcing", history, {5: firing})
    degraded = NODE, "The agent on n cannot do all of its job. `gpuwarden status` says why."
    history = series(agent_problems="1x5 0")
    yield case("a problem", "AgentDegraded", history, {4: None, 5: degraded, 6: None})


def swaps():
    summary = (
        "The tenants of n GPU 0 keep waiting for each other's memory. Move one to another card."
    )
    for name, wakes, seconds, firing in [
        ("thrashing", "0+4x20", "0+45x20", ({"node": "n", "gpu": "0"}, summary)),
        ("many quick wake-ups", "0+30x20", "0+6x20", None),
        ("one long wait", "0x4 1x15", "0x4 3000x15", None),
    ]:
        history = series(tenant_wakes_total=wakes, tenant_wake_seconds_total=seconds)
        yield case(name, "SwapThrashing", history, {9: None, 20: firing})


def test_each_alert_fires_and_keeps_quiet_when_it_should(tmp_path):
    need_servers()
    cases = [*shares(), *kills(), *cards(), *agents(), *swaps()]
    checks = [check for each in cases for check in each["alert_rule_test"]]
    outcomes = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert outcomes == {(alert, fires) for alert in ALERTS for fires in (False, True)}

    file = tmp_path / "cases.json"
    tests = [{"interval": "1m", **each} for each in cases]
    file.write_text(json.dumps({"rule_files": [str(ALERTS_FILE)], "tests": tests}))
    command = [PROGRAMS / "promtool", "test", "rules", file]
    result = subprocess.run(command, capture_output=True, text=True, env={"TMPDIR": tmp_path})
    assert result.returncode == 0, result.stdout + result.stderr
