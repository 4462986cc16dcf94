"""Processes that call the API as another user."""

import ctypes
import itertools
import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from gpuwarden.client import Client, TryAgainError
from programs import open_gpu

PR_SET_DUMPABLE = 4


def _become(uid: int, groups: list[int]) -> None:
    os.setgroups(groups)
    os.setgid(uid)
    os.setuid(uid)
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1)  # As an exec would.


def calls_as(path: str, uid: int, groups: list[int]) -> None:
    """Each line is a request, or `gpu` to take a context."""
    client, kept = Client(Path(path)), []
    _become(uid, groups)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # So that it can be cancelled more than once.
    for line in sys.stdin:
        if line == "gpu\n":
            kept.append(open_gpu())
            print("ready")
        else:
            print(json.dumps(client._exchange(*json.loads(line), bytes.decode)))


def floods_as(path: str, uid: int) -> None:
    """With whole requests, slow bodies and silent connections in turn."""
    _become(uid, [])
    slow = b"PATCH /v1/tenants/x/limits HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{"
    kinds = b"GET /v1/tenants HTTP/1.1\r\nHost: x\r\n\r\n" * 20, slow, b""
    held, count, deadline = [], 0, time.monotonic() + 30
    while time.monotonic() < deadline:
        held = [*held[-300:], line := socket.socket(socket.AF_UNIX)]
        with suppress(OSError):
            line.connect(path)
            line.send(kinds[count % len(kinds)])
        if (count := count + 1) == 2000:
            print("flooding")


def sweeps_as(path: str, uid: int) -> None:
    """A hundred processes queue, and ask again when they are told to, until a line comes."""
    client, (reports, report), (alive, keeper) = Client(Path(path)), os.pipe(), os.pipe()
    _become(uid, [])
    seen = b""
    for _ in range(100):
        if os.fork() == 0:
            os.close(keeper)
            for turn in itertools.count():
                try:
                    answer = client.request("POST", "/v1/runs", {"command": "x", "wait": True})
                    mark, pause = b"w" * (turn == 0), answer["retry_seconds"]
                except TryAgainError:
                    mark, pause = b"r", 1
                os.write(report, mark)
                if select.select([alive], [], [], pause)[0]:
                    os._exit(0)
        seen += os.read(reports, 1)  # One at a time, as a shell starts them.
    time.sleep(1)
    os.write(report, b".")
    seen += os.read(reports, 4096)
    print(f"{seen.count(b'w')} wait, and {seen.count(b'r')} requests were refused")
    input()


def asks_twice(socket):
    for _ in range(2):
        answer = Client(Path(socket)).request("POST", "/v1/runs", {"command": "x", "wait": True})
        print(answer["tenant"]["id"], answer["environment"]["CUDA_VISIBLE_DEVICES"])


class Person:
    def __init__(self, rig, uid: int, groups=(), **options) -> None:
        self.job = rig.spawn(calls_as, str(rig.paths.api_socket), uid, list(groups), **options)

    def call(self, method: str, path: str, body=None) -> tuple[int, str]:
        self.job.say(json.dumps([method, path, body and json.dumps(body)]))
        return tuple(json.loads(self.job.line()))

    def get(self, path: str) -> dict:
        return json.loads(self.call("GET", path)[1])

    def run(self, name: str, **limits) -> str:
        """Becomes a tenant with a context. Returns its id."""
        status, text = self.call("POST", "/v1/runs", {"name": name, "command": "x", **limits})
        assert status == 200, text
        self.job.say("gpu")
        self.job.line()
        return json.loads(text)["tenant"]["id"]
