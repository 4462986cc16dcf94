"""Stands in for a model's server: `python -m gpuwarden.load.model_server LAYERS LAYER_MIB`.

At its first line of input it loads random weights, and prints their checksum. At each later one it
reads them back from the GPU, and prints the checksum of what it found.
"""

import os
import sys
import zlib

from gpuwarden.errors import UserError
from gpuwarden.load.cuda import Cuda
from gpuwarden.text import MIB


def serve(layers: int, layer_bytes: int) -> None:
    if not sys.stdin.readline():
        return
    cuda, checksum = Cuda(), 0
    cuda.use_device()
    addresses = [cuda.allocate(layer_bytes) for _ in range(layers)]
    for address in addresses:
        cuda.write(address, weights := os.urandom(layer_bytes))
        checksum = zlib.crc32(weights, checksum)
    print(checksum, flush=True)
    for _ in sys.stdin:
        checksum = 0
        for address in addresses:
            checksum = zlib.crc32(cuda.read(address, layer_bytes), checksum)
        print(checksum, flush=True)


if __name__ == "__main__":
    try:
        serve(int(sys.argv[1]), int(sys.argv[2]) * MIB)
    except UserError as error:
        sys.exit(str(error))
