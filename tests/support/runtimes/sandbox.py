"""A machine of our own, where runtimes and `gpuwarden install` can use their usual paths."""

import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from checkout import BUILD
from needs import missing, need_root
from rig import MOUNTS, remove_cgroups
from waiting import eventually

RUNTIMES = BUILD / "runtimes"
NAMESPACES = ("--pid", "--net", "--mount", "--uts", "--ipc", "--cgroup")
# Not `cpu`: in a new cgroup of it, simulator, scheduler and pacer would lose real-time priority.
V1_HIERARCHIES = ("name=systemd", "devices", "freezer", "pids", "memory")
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin",
    "HOME": "/run",
    "PYTHONDONTWRITEBYTECODE": "1",
}
JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'


def need_runtimes() -> None:
    need_root()
    if not RUNTIMES.is_dir():
        missing("the runtimes that tests/support/fetch_runtimes.sh unpacks")


def _own_cgroups(hierarchies: tuple[str, ...]) -> dict[str, Path]:
    """The test's own folder in each hierarchy. That of v2 has no name."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = dict(line.split(":", 2)[1:] for line in lines)
    mounts = {mount.name: mount for mount in MOUNTS.legacy}
    return {"": MOUNTS.folder(own[""])} | {
        name: mount / own[name].lstrip("/")
        for name in hierarchies
        if (mount := mounts.get(name.removeprefix("name=")))
    }


def _make_cgroup(parent: Path) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="test-sandbox-", dir=parent))
    folder.chmod(0o755)
    for name in ("cpuset.cpus", "cpuset.mems"):  # In v1 they start empty, and nothing could join.
        if (folder / name).exists() and (folder / "tasks").exists():
            (folder / name).write_text((parent / name).read_text())
    return folder


class Sandbox:
    """Private namespaces and cgroups, with the fetched runtimes laid over /etc and /usr."""

    v1_hierarchies: tuple[str, ...] = V1_HIERARCHIES

    def __init__(self) -> None:
        self._cgroups: list[Path] = []
        self._joined: list[Path] = []
        self._children: list[subprocess.Popen] = []

    def start(self, *, hybrid: bool) -> None:
        """It has cgroup v2 alone, unless `hybrid` asks for v1 too and the machine has that."""
        try:
            own = _own_cgroups(self.v1_hierarchies if hybrid else ())
            for folder in own.values():
                self._cgroups.append(_make_cgroup(folder))
        except (OSError, KeyError):
            missing("the right to make v2 cgroups")
        self._joined = list(self._cgroups)
        unshare = ["unshare", *NAMESPACES, "--kill-child", "--mount-proc", "--propagation=private"]
        script = [Path(__file__).with_name("sandbox.sh"), RUNTIMES, *filter(None, own)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        first = self._spawn([*unshare, *script], **pipes)
        if first.stdout.readline() != "ready\n":
            missing(f"the right to make a sandbox\n{first.stderr.read()}")
        self._pid = int(Path(f"/proc/{first.pid}/task/{first.pid}/children").read_text())
        self._vacate_root_cgroup()

    def path(self, inside: str | Path) -> Path:
        """Absolute links would lead back out, so use real paths: /run, and not /var/run."""
        return Path(f"/proc/{self._pid}/root{inside}")

    def write(self, inside: str, text: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def cgroup(self, inside: str) -> Path:
        return self._cgroups[0] / inside.lstrip("/")

    def popen(self, *command: str | Path, **options) -> subprocess.Popen[str]:
        enter = ["nsenter", f"--target={self._pid}", *NAMESPACES, "--"]
        return self._spawn([*enter, *command], **options)

    def run(self, *command: str | Path, check=True, **options) -> subprocess.CompletedProcess[str]:
        process = self.popen(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        output, errors = process.communicate(timeout=60)
        assert not (check and process.returncode), f"{command}: {output}{errors}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def serve(self, name: str, *command: str | Path) -> subprocess.Popen[str]:
        with self.path(f"/run/{name}.log").open("a") as log:
            return self.popen(*command, stdout=log, stderr=log)

    def log(self, name: str) -> str:
        return self.path(f"/run/{name}.log").read_text()

    def close(self) -> None:
        with ExitStack() as reaping:
            for child in self._children:
                reaping.enter_context(child).kill()  # The first takes the namespace with it.
            eventually(lambda: remove_cgroups(self._cgroups), 30)

    def _spawn(self, command: list, **options) -> subprocess.Popen[str]:
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
        joining = ["sh", "-c", JOIN, "sh", *self._joined, "--", *command]
        child = subprocess.Popen(joining, env=ENVIRONMENT, text=True, **options)
        self._children.append(child)
        return child

    def _vacate_root_cgroup(self) -> None:
        """A v2 cgroup with processes of its own cannot hand controllers down to containers."""
        self._joined[0] = services = self.cgroup("services")
        services.mkdir()
        for pid in self.cgroup("cgroup.procs").read_text().split():
            (services / "cgroup.procs").write_text(pid)
