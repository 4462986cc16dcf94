"""Usage: torch_loads.py LOAD REPORT_FILE. Five loads in plain PyTorch.

Commands, and the report that answers each: `prepare [GRAPH_LAYERS]` (ready), `go` (running),
`halt` (halted), `pad SECONDS` (none), `stream top|default|original` (stream). The end of stdin
quits. While running, `work` reports carry stamps of [time.monotonic(), units completed so far],
and serve's latencies as [time.monotonic(), seconds since arrival, seconds since the first launch].
"""

import os
import random
import sys
import time
from typing import Any

import torch

from gpuwarden.bench.programs.channel import Channel
from gpuwarden.bench.programs.streams import create_stream

GRAPH_SECONDS = 0.9e-3
# Reports and commands cost system calls, so they are not handled at every step.
REPORT_SECONDS = 0.05


class Load:
    warm_up_steps = 3

    def __init__(self) -> None:
        self.stream = torch.cuda.current_stream()
        self.completed = 0
        self.stamps: list[tuple[float, int]] = []
        self.latencies: list[tuple[float, ...]] = []
        self.facts: dict[str, Any] = {}

    def begin(self) -> None:
        """Get ready to step after a spell of idleness."""

    def step(self) -> None:
        raise NotImplementedError

    def complete(self, at: float, units: int = 1) -> None:
        self.completed += units
        self.stamps.append((round(at, 6), self.completed))


class Train(Load):
    """ResNet-18 on a batch that stays on the GPU. Waits once a step."""

    warm_up_steps = 10
    batch = 256

    def __init__(self) -> None:
        super().__init__()
        import torchvision  # Slow to import, and no other load needs it.

        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False
        self.model = torchvision.models.resnet18().cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)
        self.images = torch.randn(self.batch, 3, 224, 224, device="cuda")
        self.labels = torch.randint(1000, (self.batch,), device="cuda")
        self.facts["losses"] = []

    def step(self) -> None:
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.optimizer.step()
        value = loss.item()
        self.complete(time.monotonic())
        if len(self.facts["losses"]) < self.warm_up_steps:
            self.facts["losses"].append(value)


class Deep(Load):
    """Queues 300 kernels of about 1 ms before it waits. Events tell when they really ran."""

    warm_up_steps = 1
    kernels = 300
    kernels_per_event = 5
    # Under 2 GiB, above which PyTorch splits the operation into several kernels.
    elements = 450_000_000

    def __init__(self) -> None:
        super().__init__()
        self.values = torch.rand(self.elements, device="cuda")
        count = self.kernels // self.kernels_per_event
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(count)]

    def begin(self) -> None:
        # Tie the GPU's clock to ours. A pause can spoil one try, so keep the quickest.
        tries = []
        for _ in range(5):
            event = torch.cuda.Event(enable_timing=True)
            before = time.monotonic()
            event.record()
            event.synchronize()
            after = time.monotonic()
            tries.append((after - before, after, event))
        _, self.origin_time, self.origin = min(tries, key=lambda attempt: attempt[0])

    def step(self) -> None:
        for event in self.events:
            for _ in range(self.kernels_per_event):
                self.values.mul_(-1.0)
            event.record()
        self.stream.synchronize()
        for event in self.events:
            finished = self.origin_time + self.origin.elapsed_time(event) / 1000
            self.complete(finished, self.kernels_per_event)


class Graph(Load):
    """Replays a graph of a decoder's small kernels and waits each time."""

    warm_up_steps = 20
    width = 2048

    def __init__(self, layers: int | None) -> None:
        super().__init__()
        self.tokens = torch.randn(8, self.width, device="cuda", dtype=torch.bfloat16)
        weights = torch.randn(2, self.width, self.width, device="cuda", dtype=torch.bfloat16)
        self.up, self.down = weights / self.width**0.5
        self.facts["graph_layers"] = layers = layers or self.calibrate()
        self.graph = self.capture(layers)
        self.original = self.stream, self.graph

    def forward(self, layers: int) -> None:
        functional = torch.nn.functional
        state = self.tokens
        for _ in range(layers):
            hidden = functional.linear(functional.layer_norm(state, (self.width,)), self.up)
            state = state + functional.linear(functional.gelu(hidden), self.down)

    def capture(self, layers: int, stream: Any = None) -> Any:
        # cuBLAS must set itself up before capture, which forbids that.
        side = torch.cuda.Stream() if stream is None else stream
        side.wait_stream(self.stream)
        with torch.cuda.stream(side):
            self.forward(2)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            self.forward(layers)
        return graph

    def calibrate(self) -> int:
        layers = 32
        for _ in range(2):  # The second round corrects for the fixed cost of a replay.
            self.graph = self.capture(layers)
            durations = []
            for _ in range(200):
                before = time.monotonic()
                self.replay()
                durations.append(time.monotonic() - before)
            median = sorted(durations)[len(durations) // 2]
            layers = max(1, round(layers * GRAPH_SECONDS / median))
        return layers

    def move_to_stream(self, kind: str) -> int | None:
        """Replay on a new stream of top or default priority, or as at first. Give its priority."""
        priority = None
        if kind == "original":
            self.stream, self.graph = self.original
        else:
            handle, priority = create_stream(top=kind == "top")
            stream = torch.cuda.ExternalStream(handle)
            # Captured there too, since a graph's kernels may keep the priority of their capture.
            self.stream, self.graph = stream, self.capture(self.facts["graph_layers"], stream)
        torch.cuda.set_stream(self.stream)
        self.replay()
        return priority

    def replay(self) -> None:
        self.graph.replay()
        self.stream.synchronize()

    def step(self) -> None:
        self.replay()
        self.complete(time.monotonic())


class Serve(Graph):
    """Requests of 8 replays arrive at random, whether or not the last one is done."""

    warm_up_steps = 3
    replays = 8
    busy_fraction = 0.275

    def begin(self) -> None:
        self.random = random.Random(0)
        self.arrival = time.monotonic()

    def step(self) -> None:
        self.arrival += self.random.expovariate(self.busy_fraction / (self.replays * GRAPH_SECONDS))
        time.sleep(max(0.0, self.arrival - time.monotonic()))
        launched = time.monotonic()
        for _ in range(self.replays):
            self.replay()
        now = time.monotonic()
        self.complete(now)
        times = now, now - self.arrival, now - launched
        self.latencies.append(tuple(round(each, 6) for each in times))


class Tiny(Load):
    """Microsecond kernels: bound by the cost of launching them."""

    kernels = 2000

    def __init__(self) -> None:
        super().__init__()
        self.values = torch.zeros(1024, device="cuda")
        self.padding = 0.0  # Seconds of host work a step, spread between its launches.

    def step(self) -> None:
        pause = self.padding / self.kernels
        for _ in range(self.kernels):
            self.values.add_(1.0)
            if pause:
                # Counted from the launch's return, so that it cannot hide a slower launch.
                until = time.perf_counter() + pause
                while time.perf_counter() < until:
                    pass
        self.stream.synchronize()
        self.complete(time.monotonic())


def prepare(name: str, graph_layers: int | None) -> Load:
    torch.manual_seed(0)
    load: Load
    if name in ("graph", "serve"):
        load = {"graph": Graph, "serve": Serve}[name](graph_layers)
    else:
        load = {"train": Train, "deep": Deep, "tiny": Tiny}[name]()
    load.begin()
    for _ in range(load.warm_up_steps):
        load.step()
    load.stamps, load.latencies = [], []
    return load


def run_until_told(load: Load, channel: Channel) -> None:
    load.begin()
    began = time.monotonic()
    load.complete(began, units=0)  # So that nobody interpolates across the idle spell.
    channel.report("running", time=began)
    while not channel.has_command():
        due = time.monotonic() + REPORT_SECONDS
        while time.monotonic() < due:
            load.step()
        channel.report("work", stamps=load.stamps, latencies=load.latencies)
        load.stamps, load.latencies = [], []


def main() -> None:
    name, channel = sys.argv[1], Channel()
    torch.zeros(1, device="cuda").item()
    channel.greet(preload=os.environ.get("LD_PRELOAD", ""))
    while command := channel.receive():
        match command:
            case ["prepare", *layers]:
                load = prepare(name, int(layers[0]) if layers else None)
                channel.report("ready", **load.facts)
            case ["go"]:
                run_until_told(load, channel)
            case ["pad", seconds] if isinstance(load, Tiny):
                load.padding = float(seconds)
            case ["stream", "top" | "default" | "original" as kind] if isinstance(load, Graph):
                channel.report("stream", priority=load.move_to_stream(kind))
            case ["halt"]:
                channel.report("halted")
            case _:
                sys.exit(f"unknown command: {command}")


if __name__ == "__main__":
    main()
