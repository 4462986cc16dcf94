"""Reports a pod's container that is on a card which it was not granted."""

import asyncio

from gpuwarden.node.node import Node

INTERVAL = 0.2  # One that grows fast there is ended after a few readings.


async def report_strays(node: Node) -> None:
    tenants, said = node.services.registry, set[tuple[str, str]]()
    outcome = "it keeps what it holds there, but has the least share, and growth is an overrun; "
    outcome = "" if node.services.dry_run else outcome
    while True:
        await asyncio.sleep(INTERVAL)
        said = {each for each in said if each[0] in tenants.tenants}
        for card in node.services.sharing.cards.values():
            for key in card.holders:
                tenant = tenants.tenants.get(key)
                container = tenant.container if tenant else None
                if container and container.is_astray(card.uuid) and (key, card.uuid) not in said:
                    said.add((key, card.uuid))
                    message = (
                        f"it is on GPU {card.index}, which it was not granted; {outcome}remove "
                        "NVIDIA_VISIBLE_DEVICES from its environment"
                    )
                    node.services.events.record("pod_strayed", message, tenant, gpu=card.uuid)
