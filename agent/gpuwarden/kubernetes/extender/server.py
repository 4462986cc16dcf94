"""The extender's process. It only reads the cluster, and stores nothing."""

import asyncio
import logging
import signal
import ssl
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from aiohttp import web

from gpuwarden.errors import BadInputError
from gpuwarden.kubernetes.client import Api
from gpuwarden.kubernetes.extender.answers import Answers
from gpuwarden.kubernetes.extender.followers import Nodes, Pods
from gpuwarden.kubernetes.extender.ledger import Ledger
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.watch import Watch

log = logging.getLogger(__name__)
NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


class _LoggedLink(Link):
    def __init__(self, name: str) -> None:
        self._name, self.is_up = name, False

    def failed(self, cause: str) -> None:
        log.warning("%s: %s", self._name, cause)
        self.is_up = False

    def works(self) -> None:
        self.is_up = True


async def serve(host: str, port: int, tls: Path, namespace: str, scheduler: str) -> None:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
    except OSError as error:
        raise BadInputError(f"--tls: {tls} has no usable tls.crt and tls.key ({error})") from None
    ledger = Ledger(time.monotonic)
    pods = Pods(ledger, (namespace, scheduler))
    of_nodes, of_pods = _LoggedLink("watching nodes"), _LoggedLink("watching pods")
    answers = Answers(ledger, pods, scheduler, lambda: of_nodes.is_up and of_pods.is_up)
    async with AsyncExitStack() as stack:
        api = await Api.open(None)
        stack.push_async_callback(api.close)
        runner = web.AppRunner(answers.application(), access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, port, ssl_context=context).start()
        watching = asyncio.gather(
            Watch(api, "nodes", "", of_nodes).run(Nodes(ledger)),
            Watch(api, "pods", NOT_ENDED, of_pods).run(pods),
        )
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, watching.cancel)
        with suppress(asyncio.CancelledError):
            await watching
