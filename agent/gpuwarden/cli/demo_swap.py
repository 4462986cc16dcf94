"""`gpuwarden demo --swap`: more simulated models than fit the card answer requests in turn."""

import itertools
import json
import statistics
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Console
from rich.text import Text

from gpuwarden.cli.demo_node import DemoNode, demo_node
from gpuwarden.client import tenant_path
from gpuwarden.errors import UserError
from gpuwarden.model.swap import CARD_MARGIN
from gpuwarden.sim import SimulatedGpu
from gpuwarden.text import MIB

NAMES = ("chat", "code", "embed", "speech")
FITTING = 2
# Small, because the simulator and the shims hold every byte in the host's memory.
LAYERS, LAYER_MIB, CONTEXT_MIB, SPARE_MIB = 4, 8, 8, 4
MODEL_MIB = LAYERS * LAYER_MIB
CARD = SimulatedGpu(
    CARD_MARGIN // MIB + len(NAMES) * CONTEXT_MIB + FITTING * MODEL_MIB + SPARE_MIB,
    context_mib=CONTEXT_MIB,
    contents=True,
)
# Long enough for the last model to count as idle, and for the agent to have seen what moved.
REST_SECONDS = 0.6
COLUMN_WIDTH = 7
HEADINGS = "REQUEST  MODEL   SWAPPED MiB  WAKE-UP ms  BYTES   "


@dataclass(frozen=True)
class Request:
    model: str
    swapped_bytes: int  # when it was asked
    wake_seconds: float | None  # as the agent reports it
    intact: bool


class Model:
    def __init__(self, node: DemoNode, name: str) -> None:
        self.name, self._node = name, node
        server = (sys.executable, "-m", "gpuwarden.load.model_server", str(LAYERS), str(LAYER_MIB))
        limits = ("--swap", "--memory", f"{CONTEXT_MIB + MODEL_MIB + SPARE_MIB}Mi")
        self._process = node.start("run", "--name", name, *limits, "--", *server)
        self._lines: deque[str] = deque()
        threading.Thread(target=self._listen, daemon=True).start()
        self._checksum = ""

    def load(self) -> None:
        self._checksum = self._reply("load")

    def swap(self) -> dict[str, Any]:
        """Empty until the agent has seen it on the card."""
        uses = self._node.client.request("GET", tenant_path(self.name))["gpus"]
        return next((use["swap"] for use in uses if use["swap"]), {})

    def ask(self) -> Request:
        before = self.swap()
        intact, delay = self._reply("answer") == self._checksum, None
        if before["swapped_bytes"]:
            self._node.wait_until(
                lambda: self.swap().get("wakes", 0) > before["wakes"], f"{self.name}'s wake-up"
            )
            delay = self.swap()["last_wake_seconds"]
        return Request(self.name, before["swapped_bytes"], delay, intact)

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            self._lines.append(line)

    def _reply(self, task: str) -> str:
        with suppress(BrokenPipeError):  # The wait says why it ended.
            print(file=self._process.stdin, flush=True)
        self._node.wait_until(lambda: self._lines, f"{self.name} to {task}")
        return self._lines.popleft()


def _bar(swap: dict[str, Any]) -> Text:
    """A cell for each layer."""
    away = min(round(swap["swapped_bytes"] / (LAYER_MIB * MIB)), LAYERS)
    gap = " " * (COLUMN_WIDTH - LAYERS)
    return Text.assemble(("█" * (LAYERS - away), "green"), ("·" * away, "dim"), gap)


def _row(number: int, request: Request, models: list[Model]) -> Text:
    delay = "-" if request.wake_seconds is None else f"{request.wake_seconds * 1000:.0f}"
    row = Text.assemble(
        f"{number:>7}  {request.model:<6}  {request.swapped_bytes // MIB:>11}  {delay:>10}  ",
        ("intact  ", "green") if request.intact else ("WRONG   ", "bold red"),
        *(_bar(model.swap()) for model in models),
    )
    row.rstrip()
    return row


def _summary(requests: list[Request]) -> str:
    delays = [each.wake_seconds * 1000 for each in requests if each.wake_seconds is not None]
    words = f"{sum(each.intact for each in requests)} of {len(requests)} answers were right."
    if delays:
        words += (
            f"\n{len(delays)} wake-ups: median {statistics.median(delays):.0f} ms, "
            f"longest {max(delays):.0f} ms (simulated; a real GPU's will differ)"
        )
    return words


def run_swap_demo(seconds: float, *, as_json: bool) -> None:
    console = Console(quiet=as_json, highlight=False, soft_wrap=True)
    title = f"{len(NAMES)} models of {MODEL_MIB} MiB share a simulated GPU with room for {FITTING}."
    console.print(title, style="bold")
    console.print("Each runs under `gpuwarden run --swap`, and checks all its bytes to answer.")
    requests: list[Request] = []
    with demo_node(CARD) as node:
        models = [Model(node, name) for name in NAMES]
        for model in models:  # One at a time, or they would take turns while they load.
            model.load()
        node.wait_until(lambda: all(model.swap() for model in models), "the agent to see them")
        time.sleep(REST_SECONDS)
        console.print(f"\n{'':{len(HEADINGS)}}then: █ resident, · swapped", style="dim")
        names = "".join(name.ljust(COLUMN_WIDTH) for name in NAMES)
        console.print(HEADINGS + names.rstrip(), style="bold")
        end = time.monotonic() + seconds
        for model in itertools.cycle(models):
            requests.append(model.ask())
            time.sleep(REST_SECONDS)
            console.print(_row(len(requests), requests[-1], models))
            if time.monotonic() > end:
                break
    console.print(f"\n{_summary(requests)}")
    if as_json:
        sizes = {"model_bytes": MODEL_MIB * MIB, "models": NAMES, "room_for": FITTING}
        print(json.dumps({"simulated": True, **sizes, "requests": list(map(asdict, requests))}))
    if wrong := sorted({each.model for each in requests if not each.intact}):
        raise UserError(f"the bytes of {', '.join(wrong)} changed, which is a fault in gpuwarden")
