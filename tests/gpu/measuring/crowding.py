"""A card that is made too small for its tenants, by a neighbour that has the shim and no swap."""

import time

import pynvml

from gpuwarden.text import MIB

H100_MIB = 81559
MARGIN_MIB = 256  # What the agent keeps of a card whose room it hands out.
# Longer than the agent takes to call a tenant idle, and than it holds a return against one.
REST_SECONDS = 1.3
PATIENCE_SECONDS = 150  # Imports from a cold disk, side by side, or a run alone.
SWAP = ["--swap"]
VARIABLES = {"HF_HUB_OFFLINE": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}


def rest():
    time.sleep(REST_SECONDS)


def prepare(*workers):
    """All at once. Returns their facts."""
    for worker in workers:
        worker.send("prepare")
    return [worker.expect("ready")["facts"] for worker in workers]


class Crowding:
    def __init__(self, rig):
        self.rig = rig
        self.neighbour = self.start("neighbour", rig.program("swapping:Neighbour"), [])
        prepare(self.neighbour)

    def start(self, name, command, options, **variables):
        worker = self.rig.spawn(name, command, options, **VARIABLES | variables)
        worker.timeout = PATIENCE_SECONDS
        return worker

    def model(self, load, options, seed=0):
        """A load of gpu_loads/swapping.py. With `options` of None it is no tenant."""
        simulated = self.rig.site.simulated
        models, *needs = ["stand_in"] if simulated else ["llama", "torch", "transformers"]
        command = self.rig.program(f"{models}:{load}", *needs, seed=seed)
        return self.start(load.lower(), command, options)

    def memory(self):
        return pynvml.nvmlDeviceGetMemoryInfo(self.rig.card.handle, pynvml.nvmlMemory_v2)

    def leave_free(self, mib):
        """Ballast takes the rest."""
        if (more := int(self.memory().free // MIB - MARGIN_MIB - mib) // 2 * 2) > 0:
            self.neighbour.call("ballast", more)

    def shrink_to(self, mib):
        """Makes the card one of that size, if it is larger, and returns the size that it has."""
        total = self.memory().total // MIB
        if (more := int(total - mib - self.rig.held_mib(self.neighbour)) // 2 * 2) > 0:
            self.neighbour.call("ballast", more)
        return min(total, mib)

    def push_out(self, worker):
        """Returns the seconds that the neighbour waited, and the MiB that left the worker."""
        before = self.rig.held_mib(worker)
        seconds = self.neighbour.call("push")
        return seconds, before - self.rig.held_mib(worker)

    def give_way(self):
        self.neighbour.call("give_way")

    def troubles(self):
        events = self.rig.agent.events()
        kinds = ("swap_failed", "swap_refused", "swap_waiting", "memory_kill", "memory_term")
        return {"troubles": [event["message"] for event in events if event["kind"] in kinds]}
