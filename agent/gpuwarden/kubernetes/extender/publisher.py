"""The agent's side: keeps its report on the node's object, and writes only when that is stale."""

import asyncio
from collections.abc import Callable

from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.extender.report import ANNOTATION, Report
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.node_object import NodeObject

INTERVAL = 0.5
RETRY = 2.0


async def publish(api: Api, node: NodeObject, report: Callable[[], Report], link: Link) -> None:
    while True:
        await asyncio.sleep(INTERVAL)
        if node.document is None:
            continue
        metadata, text = node.document["metadata"], report().text()
        try:
            if (metadata.get("annotations") or {}).get(ANNOTATION) != text:
                # The status takes annotations too, so this needs no right to the node's spec.
                patch = {"metadata": {"annotations": {ANNOTATION: text}}}
                await api.call("PATCH", f"nodes/{metadata['name']}/status", body=patch)
            link.works()
        except ApiError as error:
            link.failed(str(error))
            await asyncio.sleep(RETRY)
