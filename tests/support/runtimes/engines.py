"""What a user of each runtime types. Methods that return a list only build the command."""

import uuid
from pathlib import Path

from runtimes.images import reference
from runtimes.sandbox import Sandbox
from waiting import eventually

INSTALLED = "/usr/local/lib/gpuwarden"

PODMAN_SETTINGS = """
[containers]
pids_limit = 0
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "runc"
"""
PODMAN_STORAGE = """
[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
"""
CONTAINERD_SETTINGS = """
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""


class Engine:
    """The commands that Docker and Podman have in common."""

    name: str
    # Between them, the runtimes cover both layouts of cgroups.
    hybrid_cgroups = False

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def start(self) -> None:
        raise NotImplementedError

    def load(self, archive: Path) -> None:
        self._sandbox.run(self.name, "load", "--input", archive)

    def run(self, name: str, image: str, flags: list[str]) -> list[str]:
        always = ["--detach", "--pull=never", "--network=host", f"--name={name}"]
        return [self.name, "run", *always, *flags, reference(image)]

    def bind(self, source: str | Path, target: str | Path, mode: str) -> str:
        return f"--volume={source}:{target}:{mode}"

    def exec(self, name: str, *flags: str) -> list[str]:
        return [self.name, "exec", *flags, name]

    def exec_on_terminal(self, name: str) -> list[str]:
        return self.exec(name, "--interactive", "--tty")

    def pause(self, name: str) -> None:
        self._sandbox.run(self.name, "pause", name)

    def unpause(self, name: str) -> None:
        self._sandbox.run(self.name, "unpause", name)

    def stop(self, name: str) -> None:
        self._sandbox.run(self.name, "stop", name)

    def restart(self, name: str) -> None:
        self._sandbox.run(self.name, "restart", name)

    def remove(self, name: str) -> None:
        """Kills it first, if it runs."""
        self._sandbox.run(self.name, "rm", "--force", name)

    def _serve(self, daemon: list[str], probe: list[str]) -> None:
        process = self._sandbox.serve(self.name, *daemon)

        def answers() -> bool:
            assert process.poll() is None, self._sandbox.log(self.name)
            return self._sandbox.run(*probe, check=False).returncode == 0

        eventually(answers, 30)


class Docker(Engine):
    name = "docker"

    def start(self) -> None:
        self._sandbox.write("/etc/containerd/config.toml", CONTAINERD_SETTINGS)
        self._serve(["containerd"], ["test", "-S", "/run/containerd/containerd.sock"])
        off = [f"--{what}=false" for what in ("iptables", "ip6tables", "ip-forward", "ip-masq")]
        self._serve(["dockerd", "--bridge=none", *off], ["docker", "version"])


class Podman(Engine):
    """With no service, as after a plain install, so the agent must ask the command."""

    name = "podman"
    hybrid_cgroups = True

    def start(self) -> None:
        policy = '{"default": [{"type": "insecureAcceptAnything"}]}'
        self._sandbox.write("/etc/containers/policy.json", policy)
        self._sandbox.write("/etc/containers/containers.conf", PODMAN_SETTINGS)
        self._sandbox.write("/etc/containers/storage.conf", PODMAN_STORAGE)

    def start_service(self) -> None:
        probe = ["podman", "--remote", "version"]
        self._serve(["podman", "--log-level=info", "system", "service", "--time=0"], probe)

    def remove(self, name: str) -> None:
        self._sandbox.run("podman", "rm", "--force", "--time=0", name)


class RootlessPodman(Podman):
    """A user's own, with its socket off, in a cgroup that is delegated as systemd would."""

    hybrid_cgroups = False
    USER, HOME = 1234, "/var/lib/containers/user"
    SLICE = f"/user.slice/user-{USER}.slice"

    def start(self) -> None:
        super().start()
        sandbox, run_folder = self._sandbox, f"/run/user/{self.USER}"
        with sandbox.path("/etc/passwd").open("a") as users:
            users.write(f"user:x:{self.USER}:{self.USER}::{self.HOME}:/bin/sh\n")
        # Not in the usual place, which the agent must not take for granted.
        storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{self.HOME}/my storage"\n'
        sandbox.write(f"{self.HOME}/.config/containers/storage.conf", storage)
        cgroup = f"/sys/fs/cgroup{self.SLICE}"
        sandbox.run("mkdir", "--parents", f"{cgroup}/session", run_folder)
        sandbox.run(
            "chown", "--recursive", f"{self.USER}:{self.USER}", cgroup, run_folder, self.HOME
        )
        # Earlier on the PATH than the real one, so that each `podman` is the user's.
        sandbox.write(
            "/usr/sbin/podman",
            f"#!/bin/sh\necho 0 > {cgroup}/session/cgroup.procs && cd / && "
            f"HOME={self.HOME} XDG_RUNTIME_DIR={run_folder} "
            f"exec setpriv --reuid={self.USER} --regid={self.USER} --clear-groups "
            '/usr/bin/podman "$@"',
        )
        sandbox.path("/usr/sbin/podman").chmod(0o755)

    def load(self, archive: Path) -> None:
        with archive.open() as file:
            self._sandbox.run("podman", "load", stdin=file)

    def run(self, name: str, image: str, flags: list[str]) -> list[str]:
        # A user cannot mount a new /proc while part of the sandbox's is read-only.
        always = ["--pid=host", f"--cgroup-parent={self.SLICE}/containers"]
        return super().run(name, image, [*always, *flags])


class Containerd(Engine):
    name = "containerd"

    def start(self) -> None:
        self._sandbox.write("/etc/containerd/config.toml", CONTAINERD_SETTINGS)
        self._serve(["containerd"], ["test", "-S", "/run/containerd/containerd.sock"])

    def load(self, archive: Path) -> None:
        self._sandbox.run("ctr", "images", "import", archive)

    def run(self, name: str, image: str, flags: list[str]) -> list[str]:
        # A weight needs the cpu controller, which the sandbox may lack.
        always = ["--detach", "--cpu-shares=0", f"--runc-binary={INSTALLED}/runc"]
        return ["ctr", "run", *always, *flags, reference(image), name]

    def bind(self, source: str | Path, target: str | Path, mode: str) -> str:
        return f"--mount=type=bind,src={source},dst={target},options=rbind:{mode}"

    def exec(self, name: str, *flags: str) -> list[str]:
        return ["ctr", "tasks", "exec", f"--exec-id={uuid.uuid4().hex}", *flags, name]

    def exec_on_terminal(self, name: str) -> list[str]:
        return self.exec(name, "--tty")

    def pause(self, name: str) -> None:
        self._sandbox.run("ctr", "tasks", "pause", name)

    def unpause(self, name: str) -> None:
        self._sandbox.run("ctr", "tasks", "resume", name)

    def stop(self, name: str) -> None:
        self._sandbox.run("ctr", "tasks", "kill", name)
        eventually(lambda: self._status(name) == "STOPPED", 30)

    def remove(self, name: str) -> None:
        self._sandbox.run("ctr", "tasks", "delete", "--force", name)
        self._sandbox.run("ctr", "containers", "delete", name)

    def restart(self, name: str) -> None:
        self._sandbox.run("ctr", "tasks", "delete", "--force", name)
        self._sandbox.run("ctr", "tasks", "start", "--detach", "--null-io", name)

    def _status(self, name: str) -> str:
        rows = map(str.split, self._sandbox.run("ctr", "tasks", "list").stdout.splitlines())
        return next(status for task, _, status in rows if task == name)


ENGINES = {engine.name: engine for engine in (Docker, Podman, Containerd)}
