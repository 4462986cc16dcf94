"""`gpuwarden run`: register a tenant, start its command, and stand in for it until it ends."""

import ctypes
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuwarden.cli.waiting import start_run
from gpuwarden.client import Client
from gpuwarden.errors import UserError
from gpuwarden.host import cgroupfs
from gpuwarden.host.native import native_path
from gpuwarden.host.paths import Paths
from gpuwarden.inject import apptainer
from gpuwarden.inject.hook import AUDITOR_NAME, LIBRARIES
from gpuwarden.model.kills import KILLS
from gpuwarden.text import printable

PR_SET_CHILD_SUBREAPER = 36
SI_KERNEL = 0x80
FORWARDED = {
    signal.SIGALRM,
    signal.SIGCONT,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGTSTP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGWINCH,
}


class CannotStartError(UserError):
    """Exits as a shell would."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program!r}: {error.strerror}")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126


def run_tenant(paths: Paths, command: list[str], request: dict[str, Any], *, shim: bool) -> int:
    client = Client(paths.api_socket)
    lists = _loader_lists(shim)
    if shim:
        _require_same_contract(paths, client)
    program = printable(Path(command[0]).name)[:100] or "run"
    started = start_run(client, request | {"command": program})
    joined = started.get("joined")  # An agent of an older release leaves it out.
    if joined:
        print(f"gpuwarden: {printable(joined)}", file=sys.stderr)
    # Orphans must stay our descendants, since without a cgroup that is how the agent knows them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    environment = _environment(paths, lists, started["environment"])
    if shim:  # Whatever the command, since a script may start Apptainer.
        libraries = native_path(AUDITOR_NAME).parent
        environment = apptainer.with_shim(environment, libraries, paths.for_containers)
    else:
        # Or `install --host` would give it one.
        environment = apptainer.without_shim(environment) | {"GPUWARDEN_SHIM": "off"}
    try:
        code = _supervise(command, environment)
    finally:
        if not joined:
            _leave(started["tenant"]["cgroup"])
    # Whatever the code: a job that ends cleanly on SIGTERM must not look as if it had finished.
    if not joined:
        _explain_kills(Client(paths.api_socket, timeout=1), started["tenant"]["id"])
    if code == -signal.SIGINT:
        # A shell abandons its loop or script on Ctrl-C only if the command died of it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    return code if code >= 0 else 128 - code


def _require_same_contract(paths: Paths, client: Client) -> None:
    """Or the job would see the whole card, and that agent would kill it for passing its cap."""
    if not paths.shim_socket.exists() and paths.other_shim_sockets():
        client.request("GET", "/healthz")  # With no agent at all, that is the error to give.
        raise UserError(
            "the running agent is of another release, and cannot serve this one's shim; "
            "run `sudo gpuwarden install` or restart the agent, or use --no-shim"
        )


def _loader_lists(shim: bool) -> dict[str, list[str]]:
    """Without what an outer `run` left. An older glibc has the shim as a preload."""
    inherited = {
        "LD_AUDIT": os.environ.get("LD_AUDIT", "").split(":"),
        "LD_PRELOAD": os.environ.get("LD_PRELOAD", "").replace(":", " ").split(),
    }
    lists = {
        variable: [path for path in paths if path and Path(path).name not in LIBRARIES]
        for variable, paths in inherited.items()
    }
    if shim:
        path = str(native_path(AUDITOR_NAME))
        if " " in path or ":" in path:
            raise UserError(
                f"{path} cannot be loaded from a path with a space or colon; "
                "install gpuwarden elsewhere, or use --no-shim"
            )
        lists["LD_AUDIT"].append(path)
    return lists


def _environment(
    paths: Paths, lists: Mapping[str, list[str]], driver: Mapping[str, str]
) -> dict[str, str]:
    environment = {name: text for name, text in os.environ.items() if name not in lists}
    environment |= driver
    if "LD_LIBRARY_PATH" in driver and os.environ.get("LD_LIBRARY_PATH"):
        environment["LD_LIBRARY_PATH"] += ":" + os.environ["LD_LIBRARY_PATH"]
    if environment.get("GPUWARDEN_DIR"):
        environment["GPUWARDEN_DIR"] = str(paths.runtime)  # The command may change directory.
    return environment | {name: ":".join(entries) for name, entries in lists.items() if entries}


def _supervise(command: list[str], environment: dict[str, str]) -> int:
    watched = FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    inherited_mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    try:
        child = os.posix_spawnp(
            command[0] or "/",
            command,
            environment,
            setsigmask=inherited_mask,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these at start.
        )
    except OSError as error:
        raise CannotStartError(command[0], error) from None
    except ValueError:
        raise CannotStartError(command[0], FileNotFoundError(0, "no such command")) from None
    while True:
        received = signal.sigwaitinfo(watched)
        if received.si_signo != signal.SIGCHLD:
            _forward(child, received)
        elif (code := _reap(child)) is not None:
            return code


def _forward(child: int, received: signal.struct_siginfo) -> None:
    # The terminal signals the whole group itself, except that a hang-up goes only to its leader.
    if received.si_code != SI_KERNEL or received.si_signo in (signal.SIGHUP, signal.SIGCONT):
        with suppress(PermissionError):
            os.kill(child, received.si_signo)  # Unreaped, so the pid is still its own.
    if received.si_signo == signal.SIGTSTP:
        signal.raise_signal(signal.SIGTSTP)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})


def _reap(child: int) -> int | None:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child:
            return os.waitstatus_to_exitcode(status)


def _leave(cgroup: str | None) -> None:
    """The agent removes the tenant's cgroup too, but it may not be running."""
    if cgroup is not None:
        with suppress(OSError):
            folder = cgroupfs.CgroupMounts.discover().folder(cgroup)
            cgroupfs.move_process(os.getpid(), folder.parent)
            cgroupfs.remove_empty(folder)


def _explain_kills(client: Client, tenant_id: str) -> None:
    with suppress(UserError):
        for event in client.request("GET", f"/v1/events?tenant={tenant_id}")["events"]:
            seen = event.get("terminal_told") and sys.stderr.isatty()
            if event["kind"] in KILLS and not seen:
                print(f"gpuwarden: {printable(event['message'])}", file=sys.stderr)
