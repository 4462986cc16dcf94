"""Usage: spin_load.py REPORT_FILE. A load that needs only the driver, and so starts quickly.

It reports `started` once it can work, and takes `go` and `halt` as the other loads do.
"""

import sys

from gpuwarden.bench.programs.channel import Channel
from gpuwarden.bench.programs.exact_load import ExactLoad, run_until_told
from gpuwarden.load.cuda import Cuda

KERNELS = 4
KERNEL_NS = 1_000_000


class Spin(ExactLoad):
    def __init__(self) -> None:
        self.cuda = Cuda()
        self.cuda.use_device()
        self.kernel, self.stream = self.cuda.kernel("spin"), self.cuda.create_stream()

    def step(self) -> None:
        for _ in range(KERNELS):
            self.cuda.launch(self.kernel, KERNEL_NS, stream=self.stream)
        self.cuda.synchronize_stream(self.stream)


def main() -> None:
    channel, load, completed = Channel(), Spin(), 0
    load.step()
    channel.greet()
    while command := channel.receive():
        match command:
            case ["go"]:
                completed = run_until_told(load, channel, completed)
            case ["halt"]:
                channel.report("halted")
            case _:
                sys.exit(f"unknown command: {command}")


if __name__ == "__main__":
    main()
