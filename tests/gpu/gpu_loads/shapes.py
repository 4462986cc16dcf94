"""Loads that need only the driver. Each has a shape that a scheduler can get wrong."""

import time
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

from gpuwarden.bench.loads.driver import NS_PER_MS, open_device
from gpuwarden.bench.loads.loops import ClosedLoop
from gpuwarden.text import MIB

MS = 1_000_000
RESOURCE_WORDS = 32  # More than a CUdevResource takes.
RESOURCE_TYPE_SM = GREEN_DEFAULT_STREAM = NON_BLOCKING = 1


class OnDriver(ClosedLoop):
    def __init__(self, settings):
        super().__init__(settings)
        self.cuda, self.spin, self.stream = open_device()


class Kernels(OnDriver):
    """A step launches kernels of these lengths, and waits for them."""

    unit = "kernel ms"
    lengths_ns: tuple[int, ...]

    def launch_all(self):
        for length in self.lengths_ns:
            self.cuda.launch(self.spin, length, stream=self.stream)

    def step(self):
        self.launch_all()
        self.cuda.synchronize_stream(self.stream)
        return sum(self.lengths_ns) / NS_PER_MS

    def waits_ms(self):
        """As Profiled's, where the kernels are of one length."""
        return self.lengths_ns[0] / 2 / NS_PER_MS, self.lengths_ns[0] / NS_PER_MS


class Steady(Kernels):
    """Stands in for a trainer on the simulator, as the next two do for tiny and decoder."""

    lengths_ns = (MS,) * 20


class Tiny(Kernels):
    lengths_ns = (1000,) * 2000


class Gappy(Kernels):
    lengths_ns = (MS // 2,)

    def step(self):
        time.sleep(0.0003)
        return super().step()


class Flood(Kernels):
    """More launches than a stream takes."""

    lengths_ns = (MS // 25,) * 2500


class Long(Kernels):
    lengths_ns = (10 * MS,)


class Uneven(Kernels):
    """One kernel, whose length depends on its argument."""

    lengths_ns = (1000,) * 30 + (15 * MS,)


class Bursty(Kernels):
    """A step is a burst and its rest, so that a rate does not depend on where a window cuts."""

    lengths_ns = (MS,) * 150
    rest_seconds = 0.15

    def step(self):
        work = super().step()
        time.sleep(self.rest_seconds)
        return work


class Green(Steady):
    """On a stream of a green context, while the primary context stays current."""

    multiprocessors = 16

    def __init__(self, settings):
        super().__init__(settings)
        call = self.cuda.call
        whole, part = ((c_uint64 * RESOURCE_WORDS)() for _ in range(2))
        groups, description, context, stream = c_uint(1), c_void_p(), c_void_p(), c_void_p()
        call("cuDeviceGetDevResource", 0, whole, RESOURCE_TYPE_SM)
        split = part, byref(groups), whole, None, 0, self.multiprocessors
        call("cuDevSmResourceSplitByCount", *split)
        call("cuDevResourceGenerateDesc", byref(description), part, 1)
        call("cuGreenCtxCreate", byref(context), description, 0, GREEN_DEFAULT_STREAM)
        call("cuGreenCtxStreamCreate", byref(stream), context, NON_BLOCKING, 0)
        self.stream = stream.value
        self.step()


class Capture(Steady):
    """Captures a graph anew at each step, behind plain launches that may be held, and runs it."""

    def step(self):
        cuda, stream = self.cuda, self.stream
        self.launch_all()
        cuda.begin_capture(stream)
        self.launch_all()
        graph = cuda.end_capture(stream)
        nodes = cuda.node_count(graph)
        assert nodes == len(self.lengths_ns), f"the graph has {nodes} nodes"
        cuda.launch_graph(executable := cuda.instantiate(graph), stream)
        cuda.synchronize_stream(stream)
        cuda.call("cuGraphExecDestroy", c_void_p(executable))
        cuda.call("cuGraphDestroy", c_void_p(graph))
        return 2 * sum(self.lengths_ns) / NS_PER_MS


class Copy(OnDriver):
    """Copies within the card, and no launch."""

    unit = "GiB"
    size, calls_a_step = 1024 * MIB, 8

    def __init__(self, settings):
        super().__init__(settings)
        self.source, self.target = (c_uint64(self.cuda.allocate(self.size)) for _ in range(2))
        self.step()

    def submit(self, stream):
        self.cuda.call(
            "cuMemcpyDtoDAsync_v2", self.target, self.source, c_size_t(self.size), stream
        )

    def step(self):
        for _ in range(self.calls_a_step):
            self.submit(c_void_p(self.stream))
        self.cuda.synchronize_stream(self.stream)
        return self.calls_a_step


class Memset(Copy):
    calls_a_step = 16

    def submit(self, stream):
        self.cuda.call("cuMemsetD8Async", self.target, 7, c_size_t(self.size), stream)
