"""A simulated node for end-to-end tests: the real agent, commands, shim and signals."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import forked
import settling
from checkout import SUPPORT
from gpuwarden.client import Client
from gpuwarden.errors import UserError
from gpuwarden.host import cgroupfs
from gpuwarden.host.native import native_path
from gpuwarden.host.paths import Paths
from gpuwarden.host.procfs import Process, find_process
from gpuwarden.sim import SimulatedGpu, Simulator
from logs import expect_no_crash
from loopback import reserve_port
from needs import missing
from proc_lists import children_of
from programs import python_call
from queries import Queries
from waiting import eventually

GPUWARDEN = [sys.executable, "-m", "gpuwarden"]
SHIM = native_path("libgpuwarden-shim.so")
AUDITOR = native_path("libgpuwarden-audit.so")
MOUNTS = cgroupfs.CgroupMounts.discover()


def inside(cgroup: str) -> list:
    """What to put before a command, so that it starts in a cgroup."""
    return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', MOUNTS.folder(cgroup)]


def is_stopped(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


def cgroup_of(pid: int) -> str:
    return Path(f"/proc/{pid}/cgroup").read_text().partition("0::")[2].strip()


def is_paused(pid: int) -> bool:
    """By signal, or frozen in a pause cgroup."""
    cgroup = cgroup_of(pid)
    with suppress(OSError):
        if cgroupfs.PAUSE_PREFIX in cgroup:
            return (MOUNTS.folder(cgroup) / "cgroup.freeze").read_text() == "1\n"
    return is_stopped(pid)


class Job:
    """A command started from `python_call`. `pid` is the function's, beneath any `run`."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.pid = int(self.line())
        self.identity = find_process(self.pid)

    def line(self) -> str:
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def say(self, line: str = "") -> None:
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def is_alive(self) -> bool:
        return self.identity is not None and self.identity.is_alive()


class Rig(Queries):
    """As a context manager it closes itself, and then fails if the agent's log shows a crash."""

    def __init__(self) -> None:
        # Short, for the sockets' sake, and open to tenants that are not root.
        self.directory = Path(tempfile.mkdtemp(prefix="gw-"))
        self.directory.chmod(0o755)
        self.paths = Paths.under(self.directory)
        self.simulator = Simulator(self.paths.simulator)
        self.client = Client(self.paths.api_socket)
        self.agent: subprocess.Popen[bytes] | forked.Command | None = None
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GPUWARDEN_", "CUDA_")) or name == "GPUWARDEN_NATIVE"
        } | {
            "GPUWARDEN_DIR": str(self.directory),
            "PYTHONPATH": str(SUPPORT),
            "SSL_CERT_FILE": os.devnull,  # Loading the machine's would slow every agent's start.
            # Never this machine's runtimes.
            "GPUWARDEN_CONTAINERS__RUN_FOLDER": str(self.directory / "run"),
        }
        self._children: list[subprocess.Popen] = []
        self._cgroups: list[Path] = []
        self._ports: list[socket.socket] = []

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_) -> None:
        log = self.log()
        self.close()
        expect_no_crash(log)

    def start_agent(
        self, *flags: str, config: str = "", gpus=None, afresh=False, through=(), stderr=None
    ) -> None:
        """`afresh` runs a new Python, for a measurement, a PYTHONPATH or a `stderr`.

        So does `through`, which is a command to put before it.
        """
        self.simulator.start(gpus or [SimulatedGpu()])
        (self.directory / "config.toml").write_text(config)
        arguments = ["agent", "--simulate", "--config", self.directory / "config.toml", *flags]
        log = self.directory / "agent.log"
        if afresh or through:
            with log.open("a") as file:
                self.agent = subprocess.Popen(
                    [*through, *GPUWARDEN, *arguments],
                    env=self.environment,
                    stderr=stderr or file,
                    start_new_session=True,
                )
        else:
            self.agent = forked.Command(arguments, self.environment, log)
        self._children.append(self.agent)
        self.await_agent()

    def await_agent(self) -> None:
        eventually(lambda: self.agent.poll() is not None or self.answers(), 30, explain=self.log)
        assert self.agent.poll() is None, self.log()

    def stop_agent(self, number: int = signal.SIGTERM) -> int:
        self.agent.send_signal(number)
        return self.agent.wait(10)

    def pacer_pid(self) -> int | None:
        return pacer.pid if (pacer := self.pacer()) else None

    def scheduler_pid(self) -> int | None:
        return scheduler.pid if (scheduler := self.scheduler()) else None

    def pacer(self) -> Process | None:
        return self._child_of_agent("gw-pacer")

    def scheduler(self) -> Process | None:
        return self._child_of_agent("gw-sched")

    def _child_of_agent(self, name: str) -> Process | None:
        return next((child for child in children_of(self.agent.pid) if child.name == name), None)

    def log(self) -> str:
        with suppress(FileNotFoundError):
            return (self.directory / "agent.log").read_text()
        return ""

    def cli(self, *arguments: str, **options) -> subprocess.CompletedProcess[str]:
        options = {"env": self.environment, "timeout": 60} | options
        return subprocess.run([*GPUWARDEN, *arguments], capture_output=True, text=True, **options)

    def doctors_warnings(self, *flags: str) -> str:
        findings = json.loads(self.cli("doctor", "--json", *flags).stdout)["findings"]
        return "\n".join(each["fact"] for each in findings if each["verdict"] == "warn")

    def popen(self, command, **variables: str) -> subprocess.Popen[str]:
        """In a session of its own, so that it has no terminal and its children end with it."""
        process = subprocess.Popen(
            command,
            env=self.environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._children.append(process)
        return process

    def adopt(self, process: subprocess.Popen) -> None:
        """End it with the rig. It must lead its process group."""
        self._children.append(process)

    def run(self, flags: str, function, *arguments, **variables: str) -> Job:
        """Call a function under `gpuwarden run FLAGS`."""
        command = [*GPUWARDEN, "run", *flags.split(), "--", *python_call(function, *arguments)]
        return Job(self.popen(command, **variables))

    def spawn(self, function, *arguments, cgroup: str | None = None, **variables: str) -> Job:
        """Call a function on the simulated driver without `run`, in a cgroup if one is given."""
        command = python_call(function, *arguments)
        if cgroup:
            command = [*inside(cgroup), *command]
        return Job(self.popen(command, **self.simulator.environment() | variables))

    def shim(self) -> dict[str, str]:
        """The variable that brings the shim, as `run` would set it."""
        return {"LD_AUDIT": str(AUDITOR)}

    def preloading(self, *libraries: Path) -> dict[str, str]:
        """The shim is a preload in a container, and with an older glibc."""
        inherited = self.environment.get("LD_PRELOAD", "")
        return {"LD_PRELOAD": " ".join([inherited, *map(str, libraries)])}

    def cgroup(self, name: str = "") -> str:
        """Make a v2 cgroup for this test, beneath the one that the test runs in."""
        own = cgroupfs.membership(os.getpid()).get(cgroupfs.UNIFIED, "/").rstrip("/")
        path = f"{own}/test-{self.directory.name}/{name}".rstrip("/")
        try:
            MOUNTS.folder(path).mkdir(parents=True, exist_ok=True)
        except OSError:
            missing("the right to make v2 cgroups")
        self._cgroups.append(MOUNTS.folder(f"{own}/test-{self.directory.name}"))
        return path

    def port(self) -> int:
        """A loopback port that no other test can take."""
        self._ports.append(reserve_port())
        return self._ports[-1].getsockname()[1]

    def shares(self, *pids: int | None, seconds: float = 2, gpu: int = 0) -> list[float]:
        """The true percent of the GPU's time that each pid gets. None stands for the whole card."""
        return settling.measure(
            lambda: [self.simulator.busy_seconds(gpu, p) for p in pids], seconds
        )

    def settles(self, targets: dict, within: float, seconds: float = 1, gpu: int = 0) -> None:
        """Each pid's share must come within so many points of its target, and stay there."""
        settling.settles(self._window(targets, gpu), targets.values(), within, seconds)

    def settles_so(self, is_right, *pids: int, seconds: float = 1, gpu: int = 0) -> None:
        settling.settles_so(self._window(pids, gpu), is_right, seconds, is_right.__name__)

    def _window(self, pids, gpu: int) -> settling.Window:
        return lambda seconds: self.shares(*pids, seconds=seconds, gpu=gpu)

    def close(self) -> None:
        # Tenants import this file too, and these two would double the cost of each one's start.
        from gpuwarden.enforce.pacer import release_all
        from gpuwarden.node.stored import store

        for holder in self._ports:
            holder.close()
        with suppress(OSError, ValueError, UserError):
            runs = [t.cgroup for t in store.load(self.paths.stored_tenants) if t.run and t.cgroup]
            self._cgroups += map(MOUNTS.folder, runs)
        for child in self._children:
            if child.returncode is None:  # Unreaped, so the group's id is still its own.
                with suppress(ProcessLookupError):  # The fork server reaps its own.
                    os.killpg(child.pid, signal.SIGKILL)
            with suppress(BrokenPipeError), child:
                pass
        release_all(self.paths.journal)
        self.simulator.stop()
        eventually(lambda: remove_cgroups(self._cgroups))
        shutil.rmtree(self.directory)


def remove_cgroups(tops: list[Path]) -> bool:
    """End all that is in them, and say whether they have gone."""
    for top in filter(Path.exists, tops):
        with suppress(OSError):
            (top / "cgroup.kill").write_text("1")
        for folder, _, files in os.walk(top, topdown=False):
            with suppress(OSError):
                if "freezer.state" in files:  # Under the v1 freezer, not even SIGKILL works.
                    Path(folder, "freezer.state").write_text("THAWED")
                Path(folder).rmdir()
    return not any(map(Path.exists, tops))
