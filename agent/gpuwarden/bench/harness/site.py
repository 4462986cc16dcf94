"""The place where a benchmark runs: its cards, its scratch folder and its tenants' environment."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuwarden.bench.harness.card import POLL_SECONDS, Card
from gpuwarden.bench.harness.processes import polling
from gpuwarden.errors import ConflictError
from gpuwarden.host.paths import Paths
from gpuwarden.sim import SimulatedGpu, Simulator

# Swap takes real memory of the host, even from a simulated card.
SMALL_CARD = SimulatedGpu(memory_mib=2048, context_mib=16)


@dataclass(frozen=True)
class Site:
    card: Card
    mig_card: Card
    scratch: Path
    environment: dict[str, str]
    simulated: bool
    was_busy: bool


@contextmanager
def open_site(
    gpu: int, mig_gpu: int | None, *, simulate: bool, allow_busy: bool, small: bool = False
) -> Iterator[Site]:
    with ExitStack() as cleanup:
        # Not under TMPDIR, which may be too long for a socket's path.
        temporary = tempfile.TemporaryDirectory(prefix="gw", dir="/tmp", ignore_cleanup_errors=True)
        scratch = Path(cleanup.enter_context(temporary))
        environment = {
            **os.environ,
            "GPUWARDEN_DIR": str(scratch),
            # Nobody listens there, so the node's own MPS daemon catches none of our tenants.
            "CUDA_MPS_PIPE_DIRECTORY": str(scratch / "no-mps"),
        }
        if simulate:
            simulator = Simulator(Paths.under(scratch).simulator)
            cleanup.callback(simulator.stop)
            simulator.start([SMALL_CARD if small else SimulatedGpu()])
            simulator.load_nvml()
            environment.pop("CUDA_VISIBLE_DEVICES", None)
            environment |= simulator.environment()
        mig_gpu = gpu if mig_gpu is None else mig_gpu
        cards = {index: Card(index) for index in (gpu, mig_gpu)}
        busy = [index for index, card in cards.items() if not card.is_free()]
        if busy and not allow_busy:
            raise ConflictError(
                f"GPU {busy[0]} is in use; stop what runs on it, pick another with --gpu, "
                "or accept the noise with --allow-busy"
            )
        for card in cards.values():
            cleanup.enter_context(polling(card.read_gauges, POLL_SECONDS))
        environment |= cards[gpu].environment
        # By the driver's own word too, since `gpuwarden run` can put the simulator beneath us.
        simulated = simulate or "simulated" in cards[gpu].driver
        yield Site(cards[gpu], cards[mig_gpu], scratch, environment, simulated, bool(busy))
