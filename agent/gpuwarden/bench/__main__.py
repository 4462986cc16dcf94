"""The benchmark's command line. Exits 1 if a target was missed or could not be measured."""

import argparse
import importlib.util
import math
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuwarden.bench.plan import CASES, plan, roles_to_start
from gpuwarden.bench.rig import SHARED_LOADS, Options
from gpuwarden.bench.runner import run
from gpuwarden.errors import UserError


def names_from(known: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
        return names

    return parse


def shares(text: str) -> tuple[int, ...]:
    parts = text.split(",")
    if not all(part.isdecimal() and 1 <= int(part) <= 100 for part in parts):
        raise argparse.ArgumentTypeError("give whole numbers from 1 to 100, as in 10,30,60")
    return tuple(map(int, parts))


def parse_options(arguments: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(prog="python -m gpuwarden.bench", description=__doc__)
    add = parser.add_argument
    add("--cases", type=names_from(CASES), help=f"any of {','.join(CASES)}; all by default")
    add("--loads", type=names_from(SHARED_LOADS), default=SHARED_LOADS, help="train,deep,graph")
    add("--shares", type=shares, default=(10, 30, 60), help="for the gate case: 10,30,60")
    add("--seconds", type=float, default=10, help="measured in most share cases: 10")
    add("--peer", type=Path, metavar="LIBRARY.so", help="a library that takes HAMi's variables")
    add("--gpu", type=int, default=0, help="its index in nvidia-smi: 0")
    add("--output", type=Path, default=Path("bench-results"), help="a folder: bench-results")
    given = parser.parse_args(arguments)
    cases = given.cases or tuple(case for case in CASES if case != "peer" or given.peer)
    if not 3 <= given.seconds < math.inf:
        parser.error("--seconds must be at least 3, or there is no deviation to measure")
    if "peer" in cases and not (given.peer and given.peer.is_file()):
        parser.error("the peer case needs --peer with the path of an existing library")
    peer = given.peer.resolve() if given.peer else None
    return Options(cases, given.loads, given.shares, given.seconds, peer, given.gpu, given.output)


def main() -> int:
    options = parse_options(sys.argv[1:])
    for number in (signal.SIGTERM, signal.SIGHUP):  # Clean up as after Ctrl-C.
        signal.signal(number, signal.default_int_handler)
    try:
        if roles_to_start(plan(options)) and importlib.util.find_spec("torch") is None:
            raise UserError("the loads need PyTorch; install torch and torchvision")
        return int(any(row.failed for row in run(options)))
    except UserError as error:
        print(f"gpuwarden: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
