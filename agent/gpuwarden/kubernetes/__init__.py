"""The agent's part in a Kubernetes cluster. Its libraries are imported only if it is turned on."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from gpuwarden.config import Config
from gpuwarden.config.sections import KubernetesSettings
from gpuwarden.errors import UserError
from gpuwarden.host.paths import Paths
from gpuwarden.kubernetes import host_driver
from gpuwarden.node.node import Node
from gpuwarden.sim import Simulator

Jobs = dict[str, Callable[[], Awaitable[None]]]  # by what each does
Join = Callable[[AsyncExitStack, Node, Config, Paths, Simulator | None], Awaitable[Jobs]]


async def _stay_out(*_: object) -> Jobs:
    return {}


def load(settings: KubernetesSettings) -> Join:
    """The libraries are slow to import, so call this before control, or NVML, starts."""
    if settings.mode == "off":
        return _stay_out
    host_driver.borrow()
    # The agent forks only to exec, and gRPC's handlers would hold that up.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        from gpuwarden.kubernetes.wiring import join
    except ImportError as error:
        raise UserError(
            f"kubernetes.mode needs libraries that are missing ({error}); "
            "in a clone, run `pip install '.[kubernetes]'`"
        ) from None
    return join


def run_extender(host: str, port: int, tls: Path, namespace: str, scheduler: str) -> None:
    try:
        from gpuwarden.kubernetes.extender.server import serve
    except ImportError as error:
        raise UserError(
            f"the extender needs libraries that are missing ({error}); "
            "in a clone, run `pip install '.[kubernetes]'`"
        ) from None
    asyncio.run(serve(host, port, tls, namespace, scheduler))
