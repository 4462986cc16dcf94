"""Checks that ask the running agent, and the trial load."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwarden import __version__
from gpuwarden.client import Client
from gpuwarden.doctor.findings import Finding, fail, ok, warn
from gpuwarden.errors import UserError

GPUWARDEN = (sys.executable, "-m", "gpuwarden")
SHARE, WITHIN = 30, 3
LOAD_SECONDS, SETTLE_REPORTS = 6, 2
LOAD_PATIENCE = 60
INFLUX_KINDS = ("influxdb_problem", "influxdb_recovered")


def check_agent(health: dict[str, Any]) -> Iterator[Finding]:
    if health["version"] != __version__:
        fact = f"version {health['version']} is running, but {__version__} is installed"
        yield warn("agent", fact, "run `sudo gpuwarden install`")
    elif health["dry_run"]:
        yield warn("agent", "a dry run, so nothing is enforced", "start it without --dry-run")
    else:
        yield ok("agent", f"running{', on a simulated GPU' * health['simulated']}")
    for problem in health["problems"]:
        if problem.startswith("Kubernetes: "):
            fact, _, remedy = problem.removeprefix("Kubernetes: ").partition("; ")
            yield fail("Kubernetes", fact, remedy or "see the agent's log")
        else:
            fact, _, remedy = problem.rpartition("; ") if "; " in problem else (problem, "", "")
            if problem.startswith("GPU "):
                fact, remedy = problem, "check that GPU with nvidia-smi and `dmesg`"
            yield fail("agent", fact, remedy or "see `gpuwarden events`")


def check_handover(note: Path) -> Iterator[Finding]:
    with suppress(FileNotFoundError):  # Only an agent that gives pods their cards writes it.
        yield ok("Kubernetes", note.read_text())


def check_limits(client: Client) -> Iterator[Finding]:
    tenants = client.request("GET", "/v1/tenants")["tenants"]
    # A pod is told of a slip as it arrives, which is before it has a tenant.
    names = {_subject(tenant["id"], tenant["pod"]): tenant["name"] for tenant in tenants}
    facts = (
        f"{name}: {event['message']}"
        for event in client.request("GET", "/v1/events")["events"]
        if event["kind"] == "limit_unreadable"
        and (name := names.get(_subject(event["tenant_id"], event["pod"])))
    )
    for fact in dict.fromkeys(facts):  # Each start of the agent repeats them.
        yield warn("containers", fact, "correct it there, or use `gpuwarden set`")


def _subject(tenant_id: str | None, pod: dict[str, str] | None) -> object:
    return (pod["uid"], pod["container"]) if pod else tenant_id


def check_influxdb(client: Client) -> Iterator[Finding]:
    """By the agent's own writes, since only it may be able to read the token."""
    lines = client.text("/metrics").splitlines()
    figures = {line.partition("{")[0]: line.rpartition(" ")[2] for line in lines}
    events = client.request("GET", "/v1/events")["events"]
    kinds = (*INFLUX_KINDS, "agent_started")  # An earlier agent's trouble is over.
    latest = next((event for event in reversed(events) if event["kind"] in kinds), None)
    if latest and latest["kind"] == "influxdb_problem":
        fact, _, remedy = latest["message"].partition("; ")
        yield fail("InfluxDB", fact, remedy or "see the agent's log")
    elif "gpuwarden_agent_spool_bytes" not in figures:
        yield ok("InfluxDB", "not configured")
    elif figures.get("gpuwarden_agent_influxdb_up") == "1.0":
        yield ok("InfluxDB", "it takes the agent's points")
    else:
        yield warn("InfluxDB", "the last write has not succeeded", "try again in a few seconds")


def _share_to_measure(client: Client) -> int:
    """An equal slice would hold the load below the usual share."""
    gpus = client.request("GET", "/v1/gpus")["gpus"]
    slices = [100 // (gpu["max_tenants"] or 1) for gpu in gpus if gpu["equal_slices"]]
    return max(1, min([SHARE, *slices]))


def measure(client: Client, *, simulated: bool) -> Iterator[Finding]:
    try:
        share = _share_to_measure(client)
    except UserError as error:
        yield fail("measure", str(error), "see the agent's log")
        return
    load = [*GPUWARDEN, "load", "--seconds", str(LOAD_SECONDS)]
    # Strict, or on an elastic card the load would rightly take all the idle time.
    flags = ["--name", f"doctor-{os.getpid()}", "--cores", str(share), "--policy", "strict"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*GPUWARDEN, "run", *flags, "--", *load], stdout=pipe, stderr=pipe, text=True
    ) as job:
        try:
            output, errors = job.communicate(timeout=LOAD_PATIENCE)
        except subprocess.TimeoutExpired:
            job.terminate()  # `run` passes this on, as it could not a kill.
            output, errors = "", f"it did not end in {LOAD_PATIENCE} s"
    reports = [json.loads(line) for line in output.splitlines()]
    if job.returncode or len(reports) <= SETTLE_REPORTS:
        cause = errors.strip().rpartition("\n")[2].removeprefix("gpuwarden: ")
        if cause.startswith("no room"):
            yield fail("measure", cause.partition("; ")[0], "try again when the card has room")
        else:
            yield fail("measure", f"the load failed: {cause}", "mend what is listed above first")
        return
    first, last = reports[SETTLE_REPORTS - 1], reports[-1]
    got = 100 * (last["work"] - first["work"]) / (last["t"] - first["t"])
    fact = f"a load held to {share} did {got:.1f} % of the GPU's work{' (simulated)' * simulated}"
    if abs(got - share) <= WITHIN:
        yield ok("measure", fact)
    else:
        yield fail(
            "measure", fact, "see in `gpuwarden status` what else uses the GPU, and limit it"
        )
