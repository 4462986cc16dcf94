"""`gpuwarden top`: keeps a live screen up to date until the user leaves."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from gpuwarden.cli.top_screen import Screen
from gpuwarden.cli.top_view import Document, View
from gpuwarden.client import Client
from gpuwarden.errors import UserError
from gpuwarden.text import printable

REFRESH_SECONDS = 1.0


def _fetch(client: Client, points: int) -> Document:
    node = client.request("GET", "/v1/gpus") | client.request("GET", "/v1/tenants")
    node["history"] = client.request("GET", f"/v1/history?points={points}")
    return node | client.request("GET", "/v1/events?last=3")


@contextmanager
def _single_keys() -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _follow_keys(view: View, seconds: float) -> bool:
    """Waits that long, or for a key. Returns false to quit."""
    if not sys.stdin.isatty():
        time.sleep(seconds)
        return True
    if not select.select([sys.stdin], [], [], seconds)[0]:
        return True
    keys = os.read(sys.stdin.fileno(), 4096)
    return bool(keys) and view.press(keys)


def run_top(client: Client, *, once: bool) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    node = _fetch(client, console.width)
    if once or not console.is_terminal:
        console.print(Screen(node, console.width, height=None).render())
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the terminal is put back.
    live = Live(console=console, screen=True, auto_refresh=False)
    with suppress(KeyboardInterrupt), _single_keys(), live:
        view, problem, due = View(), None, time.monotonic() + REFRESH_SECONDS
        while True:
            live.update(problem or Screen(node, *console.size, view).render(), refresh=True)
            if not _follow_keys(view, max(due - time.monotonic(), 0)):
                return
            if time.monotonic() < due:  # A key that is held down asks nothing of the agent.
                continue
            try:
                node, problem = _fetch(client, console.width), None
            except UserError as error:
                problem = Text(f"{printable(str(error))}\nTrying on; q quits.", style="red")
            due = time.monotonic() + REFRESH_SECONDS
