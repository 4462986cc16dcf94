"""A soak's tenant on the swap card. Each round it checks all its bytes, and changes them all."""

import mmap
import random
import signal
import struct
import sys
import time
from pathlib import Path

from gpuwarden.load.cuda import Cuda, CudaError
from memory import calls
from memory.calls import MIB
from memory.swapping import virtual

# Rounds, when it last got on, and when the last refused allocation was asked for and refused.
REPORT = struct.Struct("Q3d")
WRONG_BYTE, CUDA_ERROR = 3, 4
PIECE = 2 * MIB
PATTERN = 4099  # Prime, so that no two pages of a piece are the same.


def _free_virtual(cuda: Cuda, address: int) -> None:
    calls.unmap(cuda, address, PIECE)
    calls.free_addresses(cuda, address, PIECE)


ROUTES = {
    "plain": (Cuda.allocate, Cuda.free),
    "pool": (calls.allocate_async, calls.free_async),
    "virtual": (lambda cuda, size: virtual(cuda, size, PIECE), _free_virtual),
}


def _spread(pattern: bytes) -> bytes:
    return (pattern * (PIECE // PATTERN + 1))[:PIECE]


class Work:
    def __init__(self, path: Path, route: str, seed: int) -> None:
        with path.open("r+b") as file:
            self._report = mmap.mmap(file.fileno(), 0)
        self._cuda, self._route, self._rng = Cuda(), route, random.Random(seed)
        self._pieces: dict[int, tuple[bytes, int]] = {}  # each one's pattern, and its first word
        self._rounds, self._refused = 0, (0.0, 0.0)
        self._spoils = False
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "_spoils", True))

    def run(self, cap_mib: int, mib: int, rest: float) -> None:
        cuda, rng, (allocate, free) = self._cuda, self._rng, ROUTES[self._route]
        while not self._granted(cuda.use_device):
            pass
        # What it takes before an agent has given it its limits could never move.
        while cuda.memory_info()[1] != cap_mib * MIB:
            time.sleep(0.1)
        self._kernel = cuda.kernel("accumulate")
        while True:
            while len(self._pieces) < mib * MIB // PIECE:
                if address := self._granted(lambda: allocate(cuda, PIECE)):
                    self._change(address)
            for address in self._pieces:
                self._check(address)
                self._change(address)
            self._rounds += 1
            self._post()
            time.sleep(rest * rng.random())
            for address in rng.sample(sorted(self._pieces), rng.choice((0, 0, 1, 2))):
                self._check(address)
                free(cuda, address)
                del self._pieces[address]

    def _granted(self, allocate):
        began = time.monotonic()
        try:
            return allocate()
        except CudaError as error:
            if error.name != "CUDA_ERROR_OUT_OF_MEMORY":
                raise
        self._refused = began, time.monotonic()
        self._post()
        time.sleep(0.5)
        return None

    def _change(self, address: int) -> None:
        """It does not wait for the kernel, so a swap must."""
        pattern, value = self._rng.randbytes(PATTERN), self._rng.randrange(1 << 32)
        self._cuda.write(address, _spread(pattern))
        self._cuda.launch(self._kernel, address, value, 5_000_000)
        word = (int.from_bytes(pattern[:8], "little") * 31 + value) % (1 << 64)
        self._pieces[address] = pattern, word
        if self._spoils:  # Only the test of the soak's own checks asks for this.
            self._cuda.write(address + PIECE - 1, bytes([_spread(pattern)[-1] ^ 1]))
        self._post()

    def _check(self, address: int) -> None:
        pattern, word = self._pieces[address]
        wanted = word.to_bytes(8, "little") + _spread(pattern)[8:]
        if (found := self._cuda.read(address, PIECE)) != wanted:
            offset = next(at for at in range(PIECE) if found[at] != wanted[at])
            print(f"{self._route} memory is wrong at {address:#x} + {offset}")
            sys.exit(WRONG_BYTE)

    def _post(self) -> None:
        # Not `pack_into`, which first zeroes what the soak may be reading.
        self._report[:] = REPORT.pack(self._rounds, time.monotonic(), *self._refused)


def main() -> None:
    path, route, seed, cap_mib, mib, rest = sys.argv[1:]
    try:
        Work(Path(path), route, int(seed)).run(int(cap_mib), int(mib), float(rest))
    except CudaError as error:
        print(f"{route}: {error}")
        sys.exit(CUDA_ERROR)


if __name__ == "__main__":
    main()
