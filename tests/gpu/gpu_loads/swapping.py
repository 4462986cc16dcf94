"""The tenants of the checks of swap. llama.py and stand_in.py give them their models."""

import time
from ctypes import c_uint

from gpuwarden.bench.loads.loops import ClosedLoop, Load, Server
from gpuwarden.load.cuda import Cuda, CudaError
from gpuwarden.text import MIB

PROMPTS = 4
# What a push leaves of the free memory. The figure is an estimate, so a refusal is tried again.
SPARE_MIB = (4, 64, 512)


def timed(function, *arguments):
    began = time.monotonic()
    value = function(*arguments)
    return time.monotonic() - began, value


class Chat(Server):
    def __init__(self, make, settings):
        super().__init__({"tokens": 1, "rate": 0} | settings)
        self.model = make(settings["seed"])
        self.given = []
        self.facts["answers"] = self.answers_of()

    def answers_of(self, seed=None):
        if seed is not None:
            self.model.reseed(seed)
        return [self.model.answer(prompt) for prompt in range(PROMPTS)]

    def schedule(self, seed, spans, rate, tail_seconds):
        """The last requests have so much longer to be answered."""
        super().schedule(seed, spans, rate)
        self._seconds += tail_seconds

    def answer(self):
        self.given.append(self.model.answer(len(self.given) % PROMPTS))
        yield

    def answers_given(self):
        return self.given

    def ask(self):
        return timed(self.model.answer, 0)

    def touch(self):
        return timed(self.model.touch)[0]

    def reload(self, scratch):
        return self.model.reload(scratch)


class Answering(ClosedLoop):
    def __init__(self, make, settings):
        super().__init__(settings)
        self.model = make(settings["seed"])
        self.step()

    def step(self):
        self.model.answer(0)
        return 1


class Learning(ClosedLoop):
    def __init__(self, make, settings):
        super().__init__(settings)
        self.student = make(settings["seed"])
        self.losses = []
        self.losses_to(3)  # By then it has all of its memory.

    def step(self):
        self.losses.append(self.student.learn(len(self.losses)))
        return 1

    def losses_to(self, steps):
        while len(self.losses) < steps:
            self.step()
        return self.losses

    def grow(self, mib):
        self.student.grow(mib)


class Neighbour(Load):
    """Has no swap. Its ballast stays, and what it takes to push others out is given back."""

    def __init__(self, settings):
        super().__init__(settings)
        self.cuda = Cuda()
        self.cuda.use_device()
        self.pushing = []

    def ballast(self, mib):
        self.cuda.allocate(mib * MIB)

    def push(self):
        """Takes all that swapping can free, and returns the seconds that that took."""
        for spare in SPARE_MIB:
            size = (self.cuda.memory_info()[0] // MIB - spare) // 2 * 2 * MIB
            try:
                seconds, address = timed(self.cuda.allocate, size)
            except CudaError as error:
                print(f"{size // MIB} MiB: {error}", flush=True)
            else:
                self.pushing.append(address)
                return seconds
        return None

    def give_way(self):
        while self.pushing:
            self.cuda.free(self.pushing.pop())

    def checkpoint(self, pid):
        """The seconds that the driver's own way takes, out and back."""

        def steps(*calls):
            for name, arguments in calls:
                self.cuda.call(f"cuCheckpointProcess{name}", pid, arguments)

        out = timed(steps, ("Lock", (c_uint * 16)(10_000)), ("Checkpoint", None))[0]
        return out, timed(steps, ("Restore", None), ("Unlock", None))[0]
