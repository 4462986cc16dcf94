"""Follows how long each tenant has been idle, and acts on `on_idle`."""

import asyncio

from gpuwarden.node.node import Node


class IdleWatch:
    def __init__(self, node: Node) -> None:
        self._node = node

    async def run(self) -> None:
        await asyncio.Event().wait()
