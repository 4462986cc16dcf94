"""A sandbox in which real systemd is pid 1, and tenants in units of their own."""

import sys
from contextlib import suppress
from pathlib import Path

from checkout import SUPPORT
from gpuwarden.client import Client
from gpuwarden.host.paths import Paths
from gpuwarden.install import layout
from gpuwarden.sim import Simulator
from queries import Queries
from rig import GPUWARDEN
from runtimes.sandbox import RUNTIMES, Sandbox, need_runtimes
from waiting import eventually

PATHS = Paths()
DRIVER = Simulator(PATHS.simulator).environment()
SHIM = {"LD_AUDIT": str(layout.CURRENT / "libgpuwarden-audit.so")}
# The one capability lets it read a Python that is in root's home. It gives the agent no way in.
NOT_ROOT = ("User=nobody", "AmbientCapabilities=CAP_DAC_READ_SEARCH")
KEEP_SIMULATOR = f"""
import pathlib, signal, gpuwarden.sim
simulator = gpuwarden.sim.Simulator(pathlib.Path("{PATHS.simulator}"))
simulator.start()
signal.pause()
"""


def _first_child(pid: int) -> int:
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


class Booted(Sandbox, Queries):
    def boot(self) -> None:
        need_runtimes()
        self.start(hybrid=False)
        nested = ["unshare", "--pid", "--mount", "--fork", "--mount-proc"]
        booting = self.serve("boot", *nested, Path(__file__).with_name("boot.sh"), RUNTIMES)

        def is_up() -> bool:
            assert booting.poll() is None, self.log("boot")
            return self.path("/run/systemd/journal/stdout").exists()

        eventually(is_up, 30)
        self._pid = _first_child(_first_child(booting.pid))  # Below nsenter and unshare.
        self.client = Client(self.path(PATHS.api_socket))

    def start_simulator(self) -> None:
        """In a unit of its own, or the simulated GPU would die with the agent."""
        self.start_unit("simulator", sys.executable, "-c", KEEP_SIMULATOR)
        eventually(self.path(PATHS.simulator / "control.sock").exists, 30)

    def cli(self, *arguments: str) -> str:
        return self.run(*GPUWARDEN, *arguments).stdout

    def systemctl(self, *arguments: str) -> str:
        return self.run("systemctl", *arguments).stdout.strip()

    def show(self, name: str, unit: str = "gpuwarden") -> str:
        return self.systemctl("show", "--value", f"--property={name}", unit)

    def drop_in(self, name: str, settings: str, unit: str = "gpuwarden") -> None:
        self.write(f"/etc/systemd/system/{unit}.service.d/{name}.conf", f"[Service]\n{settings}\n")

    def journal(self, unit: str = "gpuwarden", *flags: str) -> str:
        return self.run("journalctl", f"--unit={unit}", "--output=cat", *flags).stdout

    def start_unit(self, name: str, *command: str, properties=(), **variables: str) -> None:
        flags = [f"--property={setting}" for setting in properties]
        flags += [f"--setenv={key}={value}" for key, value in variables.items()]
        # Through env, because systemd looks for the program without the unit's capabilities.
        self.run("systemd-run", f"--unit={name}", f"--description={name}", *flags, "env", *command)

    def start_tenant(
        self, name: str, code: str, *, through=(), properties=NOT_ROOT, **variables: str
    ) -> "Tenant":
        """Run Python code that can use programs.py, in a unit called `name`."""
        command = [*through, sys.executable, "-B", "-c", f"from programs import *; {code}"]
        variables |= DRIVER | {"PYTHONPATH": str(SUPPORT)}
        self.start_unit(name, *command, properties=properties, **variables)
        return Tenant(self, f"{name}.service")


class Tenant:
    def __init__(self, node: Booted, name: str) -> None:
        self._node, self.name = node, name
        self._simulator = Simulator(node.path(PATHS.simulator))

    def use(self) -> dict:
        return self._node.use(self.name)

    def set(self, **limits) -> None:
        eventually(lambda: self.use().get("processes"), 30)
        self.pid = self.use()["processes"][0]["pid"]
        self._node.set(self.name, **limits)

    def proc_file(self, name: str) -> str:
        return self._node.path(f"/proc/{self.pid}/{name}").read_text()

    def is_stopped(self) -> bool:
        return self.proc_file("stat").rpartition(") ")[2].startswith("T")

    def is_frozen(self) -> bool:
        unit = self._node.cgroup(f"system.slice/{self.name}")
        with suppress(OSError):  # The agent removes its child cgroups when it is done with them.
            return any(file.read_text() == "1\n" for file in unit.rglob("cgroup.freeze"))
        return False

    def busy_seconds(self) -> float:
        return self._simulator.busy_seconds(0, self.pid)
