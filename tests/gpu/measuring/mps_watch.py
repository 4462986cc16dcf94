"""Whether an MPS server really had the tenants as its clients, and was left alone."""

from contextlib import contextmanager

from gpuwarden.bench.harness.processes import polling
from measuring.rig import is_stopped


@contextmanager
def watching_the_daemon(rig, mps, workers):
    """Yields figures that are filled in at the end."""
    rig.agent.open()
    figures, stops = {}, set()
    mps.clients()
    with polling(lambda: stops.add(is_stopped(mps.server)), 0.005):
        yield figures
    figures["server alive"] = mps.server.is_alive()
    figures["server never signalled"] = True not in stops and not rig.signals("pid", mps.server.pid)
    pids = {worker.process.pid for worker in workers}
    figures["every tenant its client"] = pids <= set(mps.clients())
