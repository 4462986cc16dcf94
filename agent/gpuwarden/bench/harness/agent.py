"""The benchmark's own agent, driven as a user would: by its command line and its HTTP API."""

import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from gpuwarden.bench.harness.processes import BenchError, end, family, last_lines, send, wait_until
from gpuwarden.bench.harness.site import Site
from gpuwarden.client import Client, tenant_path
from gpuwarden.host.procfs import Process, find_process

GPUWARDEN = [sys.executable, "-m", "gpuwarden"]
# Tenants that wait for a later run hold limits, which admission would count against the others.
SETTINGS = {"GPUWARDEN_GPUS__ADMISSION": "false"}
# Not "overbooked": tenants that wait for a later run are booked, though they take no share.
TROUBLE = {
    "memory_refused", "memory_kill", "memory_term", "memory_warning", "swap_refused", "swap_failed",
    "evasion", "gpu_problem", "xid", "agent_problem", "pacer_restarted", "scheduler_restarted",
}  # fmt: skip


class Agent:
    def __init__(self, site: Site, logs: Path) -> None:
        self._known: list[Process] = []
        self._site, self._logs = site, logs
        self._socket = site.scratch / "api.sock"
        self._child: subprocess.Popen[bytes] | None = None
        self._starts = 0
        self._seen: list[object] = []

    def open(self) -> None:
        """Start it, unless it runs already."""
        if self.is_running():
            return
        self.close()
        self._starts += 1
        log = self._logs / f"agent-{self._starts}.log"
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [*GPUWARDEN, "agent", *(["--simulate"] if self._site.simulated else [])],
                env=self._site.environment | SETTINGS,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C must not end it before its tenants.
            )
        self._known = family(find_process(self._child.pid))
        wait_until(lambda: self._accepts() or not self.is_running(), timeout=30, interval=0.05)
        if not self._accepts():
            raise BenchError(f"the agent did not start: {last_lines(log)}")
        self.processes()

    def processes(self) -> list[Process]:
        """The agent and then its helpers, which are remembered because they can outlive it."""
        self._known = list(dict.fromkeys(each for known in self._known for each in family(known)))
        return self._known

    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def client(self) -> Client:
        if not self.is_running():
            raise BenchError(f"the agent exited; see logs/agent-{self._starts}.log")
        return Client(self._socket)

    def enforcements(self, tenant: str) -> set[str]:
        gpus = self.client.request("GET", tenant_path(tenant))["gpus"]
        return {gpu["enforcement"] for gpu in gpus}

    def events(self) -> list[dict[str, Any]]:
        return list(self.client.request("GET", "/v1/events")["events"])

    def new_trouble(self) -> list[str]:
        events = [e for e in self.events() if e["kind"] in TROUBLE and e not in self._seen]
        self._seen += events
        return [event["message"] for event in events]

    def close(self) -> None:
        everyone, self._known = self.processes(), []
        send(everyone[:1], signal.SIGCONT)
        send(everyone[:1], signal.SIGTERM)
        end(everyone, grace=5)
        wait_until(lambda: not self.is_running(), timeout=2)

    def _accepts(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            return probe.connect_ex(str(self._socket)) == 0
