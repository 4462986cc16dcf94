"""Accounts, sshd, Slurm, JupyterHub and rootless Podman, on four simulated cards."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from subprocess import PIPE, Popen

from checkout import BUILD, SUPPORT
from gpuwarden.install import layout
from install.booted import PATHS, Booted
from install.driver import put_driver
from install.slurm import start_slurm
from needs import missing
from rig import GPUWARDEN
from runtimes import images
from runtimes.engines import Podman
from waiting import eventually

LOGINS = BUILD / "logins"
HERE = Path(__file__).parent
PEOPLE = {"ada": 2001, "bob": 2002}
CARD_MIB = 2048  # Room for what two tenants with swap book for their contexts.
SHARDS = (4, 4, 4, 8)
# Stands for the device files, so it is all that a program needs.
CARD = f"GPUWARDEN_SIM={PATHS.simulator}"
KEEP_SIMULATOR = f"""
import pathlib, signal, gpuwarden.sim as sim
simulator = sim.Simulator(pathlib.Path("{PATHS.simulator}"))
simulator.start([sim.SimulatedGpu({CARD_MIB}, context_mib=8, contents=True)] * {len(SHARDS)})
signal.pause()
"""
SSHD = f"""
ListenAddress 127.0.0.1
HostKey /etc/ssh/lab_key
AuthorizedKeysFile /etc/ssh/lab_key.pub
PasswordAuthentication no
SetEnv {CARD}
ForceCommand /usr/local/bin/session
"""
# There is no logind, so this gives each login the scope that pam_systemd would.
SESSION = """#!/bin/sh
echo $$ > /run/logind && while ! grep -q session- /proc/$$/cgroup; do sleep 0.02; done
export XDG_RUNTIME_DIR=/run/user/$(id -u)
exec sh -c "$SSH_ORIGINAL_COMMAND"
"""
LOGIND = """#!/bin/sh
mkfifo --mode=622 /run/logind
while read -r pid; do
    uid=$(stat --format=%u /proc/$pid)
    scope=/sys/fs/cgroup/user.slice/user-$uid.slice/session-$pid.scope
    mkdir $scope && echo $pid > $scope/cgroup.procs
done <> /run/logind
"""
HUB_TOKEN = "only-for-this-sandbox"


class Notebook:
    def __init__(self, lab: "Lab", browser: Popen[str]) -> None:
        self._lab, self._browser, self._is_used = lab, browser, False

    def restart(self) -> None:
        if self._is_used:
            self.run("")
            self._is_used = False

    def run(self, cell: str) -> str:
        """What the cell prints, or its traceback."""
        self._is_used = True
        print(json.dumps(cell), file=self._browser.stdin, flush=True)
        line = self._browser.stdout.readline()
        assert line, self._browser.stderr.read() + self._lab.journal("jupyterhub")
        return json.loads(line)


class Lab(Booted):
    """The commands of a person return at once, with their output on a pipe.

    `tenant` is on everyone's PATH and in the image; see runtimes/tenant.c. Bob may use sudo.
    """

    def open(self, config: str, scratch: Path) -> None:
        if not LOGINS.is_dir():
            missing("the programs that tests/support/fetch_logins.sh unpacks")
        self.boot()
        self._notebooks: dict[str, Notebook] = {}
        self._has_image: set[str] = set()
        self._share_python()
        self._add_people()
        self.start_unit("simulator", sys.executable, "-c", KEEP_SIMULATOR)
        self._start_hub()
        put_driver(self, "580.1")
        self.run("ldconfig")
        self._image = images.build_images(scratch)["glibc"]
        shutil.copy(scratch / "tenant", self.path("/usr/local/bin"))
        self._program("gpuwarden", f'#!/bin/sh\nexec {shlex.join(GPUWARDEN)} "$@"\n')
        Podman(self).start()
        self.path("/etc/containers/storage.conf").write_text('[storage]\ndriver = "vfs"\n')
        start_slurm(self, SHARDS)
        self._start_sshd()
        eventually(self.path(PATHS.simulator / "control.sock").exists, 30)
        self.write(str(layout.CONFIG), config)
        self.install_output = self.cli("install", "--simulate", "--host")

    def configure(self, config: str) -> None:
        self.write(str(layout.CONFIG), config)
        self.systemctl("reload", "gpuwarden")

    def ssh(self, user: str, command: str, stdin=PIPE) -> Popen[str]:
        client = ["ssh", "-F/dev/null", "-i/etc/ssh/lab_key", "-oUserKnownHostsFile=/run/ssh_hosts"]
        quiet = ["-oBatchMode=yes", "-oLogLevel=error", "-oKexAlgorithms=curve25519-sha256"]
        address = f"{user}@127.0.0.1"
        return self.popen(*client, *quiet, address, command, stdin=stdin, stdout=PIPE, stderr=PIPE)

    def output(self, process: Popen[str]) -> str:
        output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, f"{process.args[-1]}: {output}{errors}"
        return output

    def sbatch(self, user: str, script: str, *flags: str) -> str:
        """Returns the job's tenant's name. Its output is in a file of that name in the home."""
        files = ["--output=job_%j", "--error=job_%j.errors"]
        command = ["sbatch", "--parsable", *files, *flags, f"--wrap={script}"]
        return f"job_{self.output(self.ssh(user, shlex.join(command))).strip()}"

    def podman(self, user: str, command: str, *flags: str) -> Popen[str]:
        if user not in self._has_image:
            with self._image.open() as archive:
                self.output(self.ssh(user, "podman load", archive))
            self._has_image.add(user)
        uid = PEOPLE[user]
        # A user cannot mount a new /proc while part of the sandbox's is read-only.
        run = ["podman", "run", "--pull=never", "--network=host", "--pid=host", *flags]
        run.append(f"--cgroup-parent=/user.slice/user-{uid}.slice/containers")
        gpus = [f"--volume={PATHS.simulator}:{PATHS.simulator}", f"--env={CARD}"]
        gpus += [f"--volume={images.DRIVER.parent.absolute()}:/driver:ro"]
        gpus += ["--env=LD_LIBRARY_PATH=/driver"]
        words = [*run, *gpus, images.reference("glibc"), "sh", "-c", command]
        return self.ssh(user, shlex.join(words))

    def notebook(self, user: str) -> Notebook:
        """One kernel for each person, which can import from tests/support."""
        if user not in self._notebooks:
            browser = [sys.executable, HERE / "browser.py", user, str(PEOPLE[user]), HUB_TOKEN]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), PIPE)
            process = self.popen("env", f"PYTHONPATH={LOGINS}/hub", *browser, **pipes)
            self._notebooks[user] = Notebook(self, process)
        return self._notebooks[user]

    def complaints(self) -> str:
        """What the agent, Slurm's jobs and the logins that have failed have said."""
        logins = [each for each in self._children if "ssh" in each.args and each.poll()]
        said = [each.stderr.read() for each in logins if not each.stderr.closed]
        said += [file.read_text() for file in self.path("/run").glob("*/job_*.errors")]
        return "".join([self.journal(), *said, self.run("squeue").stdout])

    def end_jobs(self) -> None:
        """Ends what people started, and gives each notebook a new kernel."""
        for user, uid in PEOPLE.items():
            self.run("scancel", f"--user={user}")
            if user in self._has_image:  # Podman is lost if conmon dies under a container.
                self.output(self.ssh(user, "podman kill --all"))
            self.cgroup(f"user.slice/user-{uid}.slice/cgroup.kill").write_text("1")
        for notebook in self._notebooks.values():
            notebook.restart()
        eventually(
            lambda: not any(each["gpus"] for each in self.tenants()), 30, explain=self.tenants
        )
        eventually(lambda: not self.run("squeue", "--noheader").stdout, 30)

    def _program(self, name: str, text: str) -> None:
        self.write(f"/usr/local/bin/{name}", text)
        self.path(f"/usr/local/bin/{name}").chmod(0o755)

    def _share_python(self) -> None:
        """It or the checkout may be in root's home. The sandbox gets one with only those in it."""
        folders = [Path(sys.base_prefix).resolve(), BUILD.parent]
        for folder in (each for each in folders if each.is_relative_to("/root")):
            view = Path("/run/root") / folder.relative_to("/root")
            self.run("mkdir", "--parents", view)
            self.run("mount", "--bind", folder, view)
        self.run("mkdir", "--parents", "/run/root")
        self.run("mount", "--rbind", "/run/root", "/root")

    def _add_people(self) -> None:
        self.run("sh", "-c", f"cp --archive --remove-destination {LOGINS}/usr/. /usr")
        for name, uid in PEOPLE.items():
            home = ["--create-home", f"--home-dir=/run/{name}"]
            self.run("useradd", f"--uid={uid}", "--user-group", "--password=*", *home, name)
            own = [f"/sys/fs/cgroup/user.slice/user-{uid}.slice", f"/run/user/{uid}"]
            self.run("mkdir", "--parents", *own)
            self.run("chown", "--recursive", f"{name}:", *own)
        self.write("/etc/sudoers", "Defaults !fqdn\nbob ALL=(ALL) NOPASSWD: ALL\n")

    def _start_sshd(self) -> None:
        self.run("useradd", "--system", "sshd", check=False)  # The machine may have it.
        self.run("mkdir", "/run/sshd")
        self.run("ssh-keygen", "-q", "-ted25519", "-N", "", "-f/etc/ssh/lab_key")
        key = self.path("/etc/ssh/lab_key.pub").read_text()
        self.write("/run/ssh_hosts", f"127.0.0.1 {key}")
        self.write("/etc/ssh/sshd_config", SSHD)
        self._program("session", SESSION)
        self._program("logind", LOGIND)
        self.start_unit("logind", "/usr/local/bin/logind")
        self.start_unit("sshd", "/usr/sbin/sshd", "-D", "-e")
        eventually(
            lambda: "listening" in self.journal("sshd"), explain=lambda: self.journal("sshd")
        )

    def _start_hub(self) -> None:
        self.run("busybox", "ip", "link", "set", "lo", "up")
        self.run("mkdir", "/run/hub")
        self.start_unit(
            "jupyterhub",
            CARD,
            *(sys.executable, "-m", "jupyterhub", f"--config={HERE}/hub_config.py"),
            properties=["WorkingDirectory=/run/hub"],
            PYTHONPATH=f"{SUPPORT}:{LOGINS}/hub",
            HUB_TOKEN=HUB_TOKEN,
            HUB_PYTHON=sys.executable,
        )
