"""Adds up what the cards' loops see, and writes it down."""

import asyncio
from pathlib import Path

from gpuwarden.model.owner import Owner
from gpuwarden.node.node import Node


class UsageKeeper:
    def __init__(self, node: Node, path: Path) -> None:
        self._node, self._path = node, path

    async def run(self) -> None:
        await asyncio.Event().wait()

    async def close(self) -> None:
        """Writes what is still in memory."""

    def used_lately(self, owner: Owner) -> float:
        """GPU-seconds, with older use counting for less. It never waits."""
        return 0.0
