"""A sandbox with one runtime, the simulator and an installed agent, and the containers on it."""

import json
import os
import signal
import subprocess
from functools import partial
from pathlib import Path

import settling
from gpuwarden.client import Client
from gpuwarden.host.paths import Paths
from gpuwarden.sim import Simulator
from queries import Queries
from rig import GPUWARDEN
from runtimes.engines import Engine
from runtimes.images import DRIVER
from runtimes.sandbox import Sandbox
from waiting import at_once, eventually

PATHS = Paths()
REPORTS = "/run/reports"
DEFAULT_CORES = 15
GPU_VARIABLES = (f"GPUWARDEN_SIM={PATHS.simulator}", "LD_LIBRARY_PATH=/driver")
BEYOND_CAP = "tenant allocate 3000 work 4"
NO_SHIM = "--env=GPUWARDEN_SHIM=off"


def cores(share: int | str) -> str:
    return f"--label=gpuwarden.io/cores={share}"


def memory(cap: str) -> str:
    return f"--label=gpuwarden.io/memory={cap}"


class Container:
    def __init__(self, bed: "Bed", name: str) -> None:
        self.name, self._bed = name, bed
        self.report_file = f"{REPORTS}/{name}"

    def exec(self, *command: str, flags=(), check=True) -> subprocess.CompletedProcess[str]:
        prefix = self._bed.engine.exec(self.name, *flags)
        return self._bed.sandbox.run(*prefix, *command, check=check)

    def allocate(self, mib: int) -> dict:
        """From a new process."""
        return json.loads(self.exec("tenant", "allocate", str(mib)).stdout)

    def reports(self, key: str) -> list[dict]:
        """The lines with this key that its tenant has printed so far."""
        path = self._bed.sandbox.path(self.report_file)
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines if f'"{key}"' in line]

    def done_ms(self) -> int:
        return max((report["done_ms"] for report in self.reports("done_ms")), default=0)

    def tenant(self) -> dict:
        return self._bed.tenant(self.name)

    def use(self) -> dict:
        return self._bed.use(self.name)

    def await_throttling(self, enforcement: str) -> None:
        wanted = {"enforcement": enforcement, "throttled": True}
        eventually(lambda: wanted.items() <= self.use().items(), 20, explain=self._bed.tenants)

    def await_slice_and_gate(self, cap_mib: int) -> None:
        """It must be doing BEYOND_CAP, and work on after the refusal."""
        self.await_throttling("gate")
        assert self.reports("granted") == [{"granted": False, "total_mib": cap_mib}]
        done_ms = self.done_ms()
        eventually(lambda: self.done_ms() > done_ms + 100, 20)
        assert not self._bed.events("memory_kill")

    def why_no_shim(self) -> str:
        """Of its one GPU process."""
        return eventually(
            lambda: next((p["why_no_shim"] for p in self.use().get("processes", ())), None), 20
        )

    def proc_file(self, name: str) -> str:
        """Of its one GPU process."""
        (process,) = self.use()["processes"]
        return self._bed.sandbox.path(f"/proc/{process['pid']}/{name}").read_text()


class Bed(Queries):
    def __init__(self, sandbox: Sandbox, engine: Engine, images: dict[str, Path]) -> None:
        self.sandbox, self.engine = sandbox, engine
        self.client = Client(sandbox.path(PATHS.api_socket))
        self._images, self._loaded = images, set()
        self._containers: list[Container] = []

    def start(self) -> None:
        self.cli("install", "--no-start")
        self.sandbox.write(str(PATHS.default_config), f"[default]\ncores = {DEFAULT_CORES}\n")
        self.sandbox.run("mkdir", "--mode=777", REPORTS)
        at_once(lambda start: start(), (self.engine.start, self.start_agent))
        self._load("glibc")
        # Attached to the agent's simulator, which then lasts while the agent is away.
        self._simulator = Simulator(self.sandbox.path(PATHS.simulator))
        assert not self._simulator.start()

    def cli(self, *arguments: str) -> str:
        return self.sandbox.run(*GPUWARDEN, *arguments).stdout

    def start_agent(self) -> None:
        noting_pid = ["sh", "-c", 'echo $$ > /run/agent.pid && exec "$@"', "sh"]
        self._agent = self.sandbox.serve("agent", *noting_pid, *GPUWARDEN, "agent", "--simulate")
        eventually(lambda: self._agent.poll() is not None or self.answers(), 30)
        assert self._agent.poll() is None, self.sandbox.log("agent")

    def stop_agent(self, number: int = signal.SIGTERM) -> None:
        self.sandbox.run("sh", "-c", f"kill -{number:d} $(cat /run/agent.pid)")
        self._agent.wait(10)

    def gpu_flags(self) -> list[str]:
        """What stands for `--gpus all`."""
        return [
            self.engine.bind(PATHS.simulator, PATHS.simulator, "rw"),
            self.engine.bind(DRIVER.parent.absolute(), "/driver", "ro"),
            *(f"--env={variable}" for variable in GPU_VARIABLES),
        ]

    def run(self, name: str, *flags: str, command="tenant work 4", image="glibc", gpu=True):
        """Start a container whose first process is `command`."""
        self._load(image)
        container = Container(self, name)
        reports = self.engine.bind(REPORTS, REPORTS, "rw")
        start = self.engine.run(name, image, [reports, *(self.gpu_flags() if gpu else ()), *flags])
        script = f"umask 0 && exec {command} > {container.report_file}"
        ours, theirs = os.openpty()  # With --tty, ctr insists on having one itself.
        try:
            self.sandbox.run(*start, "sh", "-c", script, stdin=theirs)
        finally:
            os.close(ours)
            os.close(theirs)
        self._containers.append(container)
        return container

    def idle(self, name: str, *flags: str, **options) -> Container:
        return self.run(name, *flags, command="sleep 600", **options)

    def remove(self, container: Container) -> None:
        self._containers.remove(container)
        self.engine.remove(container.name)

    def remove_all(self) -> None:
        at_once(self.remove, list(self._containers))

    def settles(self, targets: dict[Container, int], within: float, seconds: float = 1) -> None:
        """By completed work."""
        shares = partial(settling.measure, lambda: [each.done_ms() / 1000 for each in targets])
        settling.settles(shares, targets.values(), within, seconds)

    def _load(self, image: str) -> None:
        if image not in self._loaded:
            self.engine.load(self._images[image])
            self._loaded.add(image)
