"""The private agent that a demo runs under, and its tenants. Nothing outlasts it."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuwarden.client import Client
from gpuwarden.errors import UserError
from gpuwarden.host.paths import Paths
from gpuwarden.sim import SimulatedGpu, Simulator

GPUWARDEN = (sys.executable, "-m", "gpuwarden")
PATIENCE = 60.0
POLL_SECONDS = 0.02
PR_SET_PDEATHSIG = 1


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


def _end(process: subprocess.Popen[str]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()


class DemoNode:
    def __init__(self, stack: ExitStack, directory: Path, *, simulated: bool) -> None:
        self._stack, self._directory, self._simulated = stack, directory, simulated
        self._children: list[subprocess.Popen[str]] = []
        self.client = Client(Paths.under(directory).api_socket)

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        """Runs a gpuwarden command until the demo ends."""
        # The node's own settings, such as a default limit, must not reach the demo's agent.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GPUWARDEN_") or name == "GPUWARDEN_NATIVE"
        }
        with (self._directory / "log").open("a") as log:
            process = subprocess.Popen(
                [*GPUWARDEN, *arguments],
                env=environment | {"GPUWARDEN_DIR": str(self._directory)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
                preexec_fn=_end_with_parent,
            )
        self._stack.callback(_end, process)
        self._children.append(process)
        return process

    def check_running(self) -> None:
        if any(process.poll() is not None for process in self._children):
            lines = (self._directory / "log").read_text().strip()
            last_words = lines.rpartition("\n")[2].removeprefix("gpuwarden: ")
            raise UserError(f"the demo stopped early: {last_words}")

    def wait_until(self, is_done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not is_done():
            self.check_running()
            if time.monotonic() > deadline:
                remedy = "" if self._simulated else "; try --simulate"
                raise UserError(f"the demo waited {PATIENCE:g} s for {what}{remedy}")
            time.sleep(POLL_SECONDS)


@contextmanager
def demo_node(card: SimulatedGpu | None) -> Iterator[DemoNode]:
    """With no card to simulate, it uses the real GPUs."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # These must clean up, as Ctrl-C does.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuwarden-")))
        node, paths = DemoNode(stack, directory, simulated=bool(card)), Paths.under(directory)
        if card:
            simulator = Simulator(paths.simulator)
            stack.callback(simulator.stop)  # It would otherwise outlive the demo by a few seconds.
            simulator.start([card])
        node.start("agent", *["--simulate"] * bool(card))
        node.wait_until(paths.api_socket.exists, "its agent to start")
        yield node
