"""Processes that call the API as another user."""

import ctypes
import json
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from gpuwarden.client import Client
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
