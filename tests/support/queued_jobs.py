"""Jobs for the queue's tests. They are apart from the tests so that none imports pytest."""

import json
import os
import sys
import time

from programs import MIB, MS, open_gpu


def works(number, count, mib):
    """Fills its part of each card that it sees, and says when it held them."""
    began = time.monotonic()
    for device in range(count):
        cuda, spin = open_gpu(device)
        cuda.allocate(mib * MIB)
        cuda.launch(spin, MS)
        cuda.synchronize()
    time.sleep(0.1)
    report = [number, os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], began, time.monotonic()]
    os.write(1, f"\n{json.dumps(report)}\n".encode())


def submits(commands):
    """A real `run` for each, forked after the imports, which are most of what one costs."""
    from gpuwarden.cli import run  # noqa: F401
    from gpuwarden.cli.main import main

    for words in commands:
        if os.fork() == 0:
            sys.argv = ["gpuwarden", *words]
            main()
    sys.exit(sum(os.wait()[1] != 0 for _ in commands))
