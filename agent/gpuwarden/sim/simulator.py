"""Starts, questions and upsets the device server that native/sim builds."""

import contextlib
import ctypes
import os
import socket
import subprocess
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuwarden.errors import UserError
from gpuwarden.host.native import native_path
from gpuwarden.sim.mps import MpsServer
from gpuwarden.text import MIB

_DIRECTORY_VARIABLE = "GPUWARDEN_SIM"
_EXIT_ALREADY_RUNNING = 3
_TIMEOUT_SECONDS = 10.0
_ALL_GPUS = -1


@dataclass(frozen=True)
class SimulatedGpu:
    """One card. A kernel takes its nominal duration divided by `speed`.

    `reserved_mib` is the part of `memory_mib` that the driver keeps. `context_mib` is what each
    context takes, and sets the number of multiprocessors in proportion. `gpm` says whether NVML
    has the card's performance counters, as from Hopper on. With `mig`, a card of at least 40 GiB
    can be divided as an A100 40GB can. With `contents`, memory holds data over its whole length,
    which costs the host as much as is written. `link_gbps` is the GB/s to the host, each way.
    """

    memory_mib: int = 81559
    speed: float = 1.0
    reserved_mib: int = 0
    context_mib: int = 518
    gpm: bool = True
    mig: bool = True
    contents: bool = False
    link_gbps: float = 55.0


A100 = SimulatedGpu(memory_mib=40960, context_mib=424, gpm=False)


class Simulator:
    """The simulated driver whose state is in `directory`.

    Its server is no child of this process, so that tenants outlive an agent. It exits a few seconds
    after the last CUDA client, and the last object that called `start`, have gone.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.device_file = self.directory / "nvidiactl"
        self._mps_servers: list[MpsServer] = []

    def start(self, gpus: Sequence[SimulatedGpu] = (SimulatedGpu(),)) -> bool:
        """Return True after starting a server, or False after attaching to one that runs."""
        started = False
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not self._attach():
            if time.monotonic() > deadline:
                raise UserError(f"the simulator in {self.directory} does not answer; end it")
            started = self._spawn(gpus)
            if not started:
                time.sleep(0.01)  # Another server is starting or exiting.
        return started

    def start_with(self, gpus: Sequence[SimulatedGpu]) -> None:
        """Like `start`, but insist on this many cards, of these sizes.

        A server with other cards is replaced if it only lingers. One that is in use is left alone.
        """
        if self.start(gpus) or (sizes := self._sizes_mib()) == [gpu.memory_mib for gpu in gpus]:
            return
        with self._connect() as server:
            is_shared = _exchange(server, "users") > 1  # One user is this object.
        if is_shared:
            raise UserError(
                f"the simulator in {self.directory} is in use, with {len(sizes)} GPU(s) of "
                f"{', '.join(map(str, sorted(set(sizes))))} MiB; end its jobs first, "
                "or use plain --simulate to keep those GPUs"
            )
        self.stop()
        self.start(gpus)

    def stop(self) -> None:
        """End the server, if one runs. Its clients get errors from then on."""
        while self._mps_servers:
            self._mps_servers.pop().stop()
        with contextlib.suppress(FileNotFoundError, ConnectionError), self._connect() as server:
            _exchange(server, "stop")
            server.recv(1)  # Returns when the server has exited.

    def start_mps(self, gpu: int = 0) -> MpsServer:
        """Give a card an MPS server. A client needs that server's `environment` too."""
        self._mps_servers.append(MpsServer(gpu, _without_preloads() | self.environment()))
        return self._mps_servers[-1]

    def environment(self) -> dict[str, str]:
        """Return the variables that point a process at this driver."""
        return {
            _DIRECTORY_VARIABLE: str(self.directory),
            "LD_LIBRARY_PATH": str(native_path("sim").absolute()),
        }

    def load_nvml(self) -> None:
        """Make pynvml in this process use this simulator, from its next `nvmlInit` on."""
        os.environ[_DIRECTORY_VARIABLE] = str(self.directory)
        # pynvml asks for the library by soname, and is given the one that is already loaded.
        ctypes.CDLL(str(native_path("sim/libnvidia-ml.so.1").absolute()))

    def busy_seconds(self, gpu: int = 0, pid: int | None = None) -> float:
        """Return how long kernels have run so far, without the time lost to switching contexts."""
        return self._command("busy", gpu, *(() if pid is None else (pid,))) / 1e9

    def shift_stamps(self, gpu: int, seconds: float) -> None:
        """Stamp a card's later samples that far from wall time. Earlier ones keep their stamps."""
        self._command("shift-stamps", gpu, round(seconds * 1e6))

    def set_sample_period(self, gpu: int, seconds: float) -> None:
        """Sample a card at another period, from 1 ms to 60 s."""
        self._command("sample-period", gpu, round(seconds * 1e6))

    def fail_nvml(
        self,
        function_name: str,
        error_code: int,
        gpu: int | None = None,
        *,
        after: int = 0,
        times: int | None = None,
    ) -> None:
        """Make an NVML function, named without its version suffix, return an error.

        It first succeeds `after` times, and works again once it has failed `times` times.
        """
        self._command("fail", gpu, function_name, error_code, after, -1 if times is None else times)

    def hang_nvml(self, function_name: str, gpu: int | None = None) -> None:
        """Make an NVML function block until faults are cleared."""
        self._command("hang", gpu, function_name)

    def lose_gpu(self, gpu: int) -> None:
        """Make every NVML call on a card return GPU_IS_LOST."""
        self._command("lose", gpu)

    def raise_xid(self, gpu: int, xid: int) -> None:
        """Deliver an XID error to every event set that watches the card now."""
        self._command("xid", gpu, xid)

    def checkpoint(self, pid: int) -> None:
        """Move a process's memory off the cards, as cuda-checkpoint does."""
        self._command("checkpoint", None, pid)

    def restore(self, pid: int) -> None:
        """Raises ValueError if a card has no room for it."""
        self._command("restore", None, pid)

    def invent_process(self, gpu: int, pid: int, memory_bytes: int) -> None:
        """Make NVML list a pid, and credit it with samples while no real context is resident."""
        self._command("invent", gpu, pid, memory_bytes)

    def report_utilization(self, gpu: int, percent: int) -> None:
        """Make every utilization sample of a card read `percent`."""
        self._command("utilization", gpu, percent)

    def hide_process_memory(self, gpu: int) -> None:
        """Make each process's memory read NVML_VALUE_NOT_AVAILABLE."""
        self._command("hide-process-memory", gpu)

    def hide_device_memory(self, gpu: int) -> None:
        """Make a card's memory figures NOT_SUPPORTED."""
        self._command("hide-device-memory", gpu)

    def hide_mps_clients(self, gpu: int) -> None:
        """Leave MPS clients out of the list of compute processes, as older drivers do."""
        self._command("hide-mps-clients", gpu)

    def give_namespace_pids(self, gpu: int) -> None:
        """List only a caller's own PID namespace, and by its numbers, as newer drivers do."""
        self._command("give-namespace-pids", gpu)

    def hold_mig_mode(self, gpu: int) -> None:
        """Leave a change of MIG mode pending until `reset_gpu`."""
        self._command("hold-mig-mode", gpu)

    def hide_mig_profiles(self, gpu: int) -> None:
        """List no profiles while MIG is off."""
        self._command("hide-mig-profiles", gpu)

    def deny_root(self, gpu: int) -> None:
        """Answer the MIG calls that need root as for any other user."""
        self._command("deny-root", gpu)

    def refuse_host_registration(self, gpu: int) -> None:
        """Make cuMemHostRegister return NOT_SUPPORTED on a card."""
        self._command("refuse-registration", gpu)

    def refuse_stream_memory_operations(self, gpu: int) -> None:
        """Make a card's streams refuse new waits on words and writes of them, as NOT_SUPPORTED."""
        self._command("refuse-word-operations", gpu)

    def reset_gpu(self, gpu: int) -> None:
        """Destroy an idle card's instances, and bring in its pending MIG mode."""
        self._command("reset", gpu)

    def clear_faults(self) -> None:
        self._command("clear", None)

    def _sizes_mib(self) -> list[int]:
        sizes: list[int] = []
        with contextlib.suppress(ValueError):  # Past the last card.
            while True:
                sizes.append(self._command("memory", len(sizes)) // MIB)
        return sizes

    def _attach(self) -> bool:
        try:
            with contextlib.ExitStack() as on_failure:
                server = on_failure.enter_context(self._connect())
                _exchange(server, "own")
                on_failure.pop_all()
        except (FileNotFoundError, ConnectionError, TimeoutError):
            return False
        except OSError as error:
            raise self._unusable(error) from error
        # The server counts this object as alive while the connection is open.
        weakref.finalize(self, server.close)
        return True

    def _spawn(self, gpus: Sequence[SimulatedGpu]) -> bool:
        cards = [
            f"{gpu.memory_mib}:{gpu.reserved_mib}:{gpu.context_mib}:{gpu.speed}:{gpu.gpm:d}"
            f":{gpu.mig:d}:{gpu.contents:d}:{gpu.link_gbps}"
            for gpu in gpus
        ]
        log_path = self.directory / "server.log"
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with log_path.open("a") as log:
                status = subprocess.call(
                    [native_path("sim/gpuwarden-sim"), self.directory, *cards],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=_without_preloads(),
                    start_new_session=True,
                )
        except OSError as error:
            raise self._unusable(error) from error
        if status not in (0, _EXIT_ALREADY_RUNNING):
            cause = log_path.read_text().strip().rpartition("\n")[2]
            raise UserError(f"the simulator did not start in {self.directory}: {cause}")
        return status == 0

    def _unusable(self, error: OSError) -> UserError:
        return UserError(
            f"cannot run the simulator in {self.directory}: {error.strerror}; "
            "choose a directory of your own"
        )

    def _connect(self) -> socket.socket:
        # Through a descriptor, because a socket's path may have only 107 bytes.
        folder = os.open(self.directory, os.O_PATH | os.O_DIRECTORY)
        server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            server.settimeout(_TIMEOUT_SECONDS)
            server.connect(f"/proc/self/fd/{folder}/control.sock")
        except OSError:
            server.close()
            raise
        finally:
            os.close(folder)
        return server

    def _command(self, verb: str, gpu: int | None, *arguments: str | int) -> int:
        command = " ".join(map(str, (verb, _ALL_GPUS if gpu is None else gpu, *arguments)))
        try:
            with self._connect() as server:
                return _exchange(server, command)
        except OSError as error:
            raise UserError(f"no simulator answers in {self.directory}; start one") from error


def _without_preloads() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name != "LD_PRELOAD"}


def _exchange(server: socket.socket, command: str) -> int:
    server.send(command.encode(), socket.MSG_NOSIGNAL)
    reply = server.recv(64)
    if not reply:
        raise ConnectionResetError
    if not reply.isdigit():
        raise ValueError(f"the simulator refused {command!r}; check the card and the arguments")
    return int(reply)
