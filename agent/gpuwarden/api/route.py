"""What a route is, and what its handler is given."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from gpuwarden.api import messages
from gpuwarden.node.caller import Caller
from gpuwarden.node.changes import Changes
from gpuwarden.node.node import Node
from gpuwarden.node.queue.runs import Runs
from gpuwarden.node.reload import Reloader
from gpuwarden.node.usage.keeper import UsageKeeper
from gpuwarden.telemetry import Feed

# With "own", users may call a route too, and its handler keeps each to what is theirs.
# The read token may call every GET, and nothing else.
Access = Literal["operator", "own"]


@dataclass(frozen=True)
class Agent:
    """The parts that requests reach."""

    node: Node
    changes: Changes
    runs: Runs
    usage: UsageKeeper
    reloader: Reloader
    feed: Feed
    simulation: Mapping[str, str] | None  # the environment of the simulated driver, if in use


@dataclass(frozen=True)
class Call(Agent):
    """One checked request."""

    caller: Caller
    path: Mapping[str, str]  # the parts of it that the route leaves open
    query: Any
    body: Any


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[[Call], Awaitable[BaseModel | str]]  # the answer, or its JSON
    answer: type[BaseModel]
    query: type[BaseModel] = messages.NoQuery
    body: type[BaseModel] | None = None
    access: Access = "operator"
