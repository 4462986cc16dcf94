"""`gpuwarden doctor`: whether this node can do what gpuwarden needs, and what to do if not."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path

from gpuwarden.client import Client
from gpuwarden.config import load_config
from gpuwarden.config.sections import ContainerSettings
from gpuwarden.doctor import containers, host, machine, people, rules, running
from gpuwarden.doctor.findings import Finding, fail, ok, warn
from gpuwarden.errors import UserError
from gpuwarden.host.paths import Paths
from gpuwarden.sim import Simulator
from gpuwarden.text import printable


def _failure(check: str, error: UserError, otherwise: str) -> Finding:
    fact, _, remedy = str(error).rpartition("; ")
    return fail(check, fact, remedy) if fact else fail(check, remedy, otherwise)


def _is_only_a_user(client: Client) -> bool:
    try:
        return client.exchange("GET", "/v1/rules")[0] == HTTPStatus.FORBIDDEN
    except UserError:
        return False  # The check of the agent says why.


def _examine_for_user(paths: Paths, client: Client, *, measure: bool) -> Iterator[Finding]:
    """The config, cgroups and runtimes are closed to a user, which is no fault of the node's."""
    try:
        health = client.request("GET", "/healthz")
        yield from running.check_agent(health)
        yield from running.check_limits(client)
    except UserError as error:
        yield _failure("agent", error, "tell the operator")
        return
    if health["simulated"]:
        Simulator(paths.simulator).load_nvml()
    yield from machine.check_driver()
    yield ok("node", "its config, cgroups and runtimes are checked only for an operator")
    if measure:
        yield from running.measure(client, simulated=health["simulated"])


def examine(paths: Paths, config: Path | None, *, measure: bool) -> Iterator[Finding]:
    settings, client, health = ContainerSettings(), Client(paths.api_socket, timeout=5), None
    if _is_only_a_user(client):
        yield from _examine_for_user(paths, client, measure=measure)
        return
    in_config, in_agent, caps = [], [], []
    try:
        loaded = load_config(config)
        settings, in_config = loaded.containers, rules.unused_in_config(loaded.tenant)
        caps = host.caps_in_config(loaded)
        yield ok("config", str(config or "none found; if the agent has one, give it with --config"))
        if ignored := loaded.ignored():
            yield warn("config", ignored, "remove or correct them")
        yield from people.check_self_service(loaded, paths.api_socket)
    except UserError as error:
        yield fail("config", str(error), "correct it; the agent will not start with it")
    try:
        health = client.request("GET", "/healthz")
        yield from running.check_agent(health)
        yield from running.check_limits(client)
        yield from running.check_influxdb(client)
        yield from running.check_handover(paths.handover_note)
        in_agent = rules.unused_in_agent(client)
        caps += host.caps_in_agent(client)
    except UserError as error:
        yield _failure("agent", error, "see its log")
    yield from rules.check_rules(in_agent, in_config)
    if health and health["simulated"]:
        Simulator(paths.simulator).load_nvml()
    yield from machine.check_driver()
    yield from machine.check_mps()
    yield from machine.check_pid_namespace()
    yield from machine.check_cgroups()
    yield from containers.check_shim()
    yield from host.check_host(caps)
    yield from containers.check_runtimes(settings.run_folder)
    if measure and health:
        yield from running.measure(client, simulated=health["simulated"])
    elif measure:
        yield fail("measure", "there is no agent to hold a load", "start one first")


def run_doctor(paths: Paths, config: Path | None, *, measure: bool, as_json: bool) -> int:
    findings = []
    for finding in examine(paths, config, measure=measure):
        findings.append(finding)
        if not as_json:
            print(f"{finding.verdict:<4}  {finding.check:<13}  {printable(finding.fact)}")
        if finding.remedy and not as_json:
            print(f"{'':<19}  → {printable(finding.remedy)}")
    if as_json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=2))
    return int(any(finding.verdict == "fail" for finding in findings))
