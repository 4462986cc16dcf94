"""Answers the scheduler, and the API server's two webhooks. Each caller goes on after an error.

The filter cannot keep room, since it does not know which node will be chosen. An extender's own
`bind` could, but no pod is bound while that is down. So room is kept by a webhook on the binding.
"""

import asyncio
import base64
import json
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from gpuwarden.kubernetes.extender.followers import Pods
from gpuwarden.kubernetes.extender.ledger import Ledger
from gpuwarden.kubernetes.extender.report import wants_cards
from gpuwarden.kubernetes.pods import Document, read_pod

# The API server takes no object over 3 MiB.
LARGEST_BODY = 4 * 1024 * 1024
MOST_NODES = 20_000
# How far our watches may be behind the scheduler's.
LAG = 0.25
BURST_GAP = 0.05


class Answers:
    def __init__(
        self, ledger: Ledger, pods: Pods, scheduler: str, is_current: Callable[[], bool]
    ) -> None:
        self._ledger, self._pods = ledger, pods
        self._scheduler, self._is_current = scheduler, is_current
        self._filtered_at = 0.0

    def application(self) -> web.Application:
        application = web.Application(client_max_size=LARGEST_BODY)
        application.router.add_get("/healthz", self._health)
        for name, answer in {
            "filter": self._filter,
            "pod": self._route,
            "bind": self._bind,
        }.items():
            application.router.add_post(f"/{name}", self._handler(answer))
        return application

    async def _health(self, _: web.Request) -> web.Response:
        if not self._is_current():
            raise web.HTTPServiceUnavailable(text="the cluster's nodes and pods are not known")
        return web.Response(text="ok")

    def _handler(
        self, answer: Callable[[Document], Awaitable[Document]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            await self._health(request)
            try:
                return web.json_response(await answer(await request.json()))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise web.HTTPBadRequest(text=f"malformed request: {error!r:.300}") from None

        return handle

    async def _filter(self, arguments: Document) -> Document:
        pod, names = read_pod(arguments["Pod"]), arguments["NodeNames"]
        if len(names) > MOST_NODES:
            raise ValueError(f"it names more than {MOST_NODES} nodes")
        lacks = self._ledger.lacks(pod, names) if wants_cards(pod) else {}
        if len(lacks) == len(names) and time.monotonic() > self._filtered_at + BURST_GAP:
            # It may have been woken by room that we have yet to see, and is not woken twice.
            await asyncio.sleep(LAG)
            lacks = self._ledger.lacks(pod, names)
        self._filtered_at = time.monotonic()
        return {"NodeNames": [name for name in names if name not in lacks], "FailedNodes": lacks}

    async def _route(self, review: Document) -> Document:
        """A pod's scheduler cannot be changed later, so it gets ours only while that runs."""
        spec = review["request"]["object"]["spec"]
        pod = read_pod({"metadata": dict.fromkeys(("uid", "namespace", "name"), ""), "spec": spec})
        is_free = spec.get("schedulerName") == "default-scheduler" and not spec.get("nodeName")
        if not (is_free and wants_cards(pod) and self._pods.ready_schedulers):
            return _reviewed(review, allowed=True)
        patch = [{"op": "add", "path": "/spec/schedulerName", "value": self._scheduler}]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return _reviewed(review, allowed=True, patchType="JSONPatch", patch=encoded)

    async def _bind(self, review: Document) -> Document:
        binding = review["request"]["object"]
        uid = binding["metadata"]["uid"]
        for _ in range(4):
            if uid not in self._pods.asking:
                await asyncio.sleep(LAG)
        pod = self._pods.asking.get(uid)
        if pod is None or review["request"].get("dryRun"):
            return _reviewed(review, allowed=True)
        if why := self._ledger.promise(pod, binding["target"]["name"]):
            return _reviewed(review, allowed=False, status={"code": 409, "message": why})
        return _reviewed(review, allowed=True)


def _reviewed(review: Document, **response: object) -> Document:
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": review["request"]["uid"], **response},
    }
