"""A job of one person's in a soak. It is apart, so that it imports little."""

import json
import sys
from pathlib import Path

from callers import _become
from gpuwarden.client import Client
from programs import MIB, MS, open_gpu


def obeys(path: str, uid: int) -> None:
    """Each line is a request to the agent, or `work`."""
    client, cuda = Client(Path(path)), None
    _become(uid, [])
    for line in sys.stdin:
        if line != "work\n":
            print(json.dumps(client.exchange(*json.loads(line))))
            continue
        if cuda is None:
            cuda, spin = open_gpu()
            cuda.allocate(256 * MIB)
        for _ in range(20):
            cuda.launch(spin, 10 * MS)
