"""Repeats the agent's events as Kubernetes Events, for `kubectl describe`."""

import asyncio
import logging
import secrets
import time
from collections import deque
from datetime import UTC, datetime
from http import HTTPStatus

from gpuwarden.host.rates import Bucket
from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.pods import Document
from gpuwarden.model.event import Event, EventKind
from gpuwarden.node.events import ROUTINE
from gpuwarden.text import printable

log = logging.getLogger(__name__)

POD_REASONS: dict[EventKind, str] = {
    "pod_placed": "GPUAssigned",
    "pod_refused": "GPURefused",
    "pod_strayed": "GPUNotGranted",
    "pod_waiting": "GPUWaiting",
    "limits_changed": "GPULimitsChanged",
    "limit_unreadable": "GPULimitUnreadable",
    "limit_ignored": "GPULimitIgnored",
    "no_shim": "GPUShimMissing",
    "memory_refused": "GPUMemoryRefused",
    "memory_full": "GPUMemoryFull",
    "memory_draining": "GPUMemoryDraining",
    "memory_kill": "GPUMemoryKill",
    "memory_term": "GPUMemoryTerm",
    "memory_warning": "GPUMemoryWarning",
    "swap_refused": "GPUSwapRefused",
    "swap_failed": "GPUSwapFailed",
    "swap_waiting": "GPUSwapWaiting",
    "evasion": "GPUShareEvaded",
}
NODE_REASONS: dict[EventKind, str] = {
    "gpu_problem": "GPUProblem",
    "gpu_recovered": "GPURecovered",
    "xid": "GPUXid",
    "agent_problem": "GPUAgentProblem",
    "overbooked": "GPUOverbooked",
    "mig_applied": "MIGLayoutApplied",
    "mig_failed": "MIGLayoutFailed",
}
BURST, INTERVAL = 10, 60.0  # for one reason on one object
SENT_A_SECOND = 10
MOST_WAITING = 500
MOST_BUCKETS = 4096
LONGEST_MESSAGE = 1000
RETRY = 2.0


class Announcer:
    def __init__(self, api: Api, node_name: str, link: Link) -> None:
        self._api, self._node_name, self._link = api, node_name, link
        self._waiting: deque[Document] = deque(maxlen=MOST_WAITING)
        self._arrived = asyncio.Event()
        self._buckets: dict[tuple[str, str], Bucket] = {}

    def hear(self, event: Event) -> None:
        """Called from the cards' loops, so it only queues."""
        reason = (POD_REASONS if event.pod else NODE_REASONS).get(event.kind)
        if reason and self._may_send(event.pod.uid if event.pod else "", reason):
            self._waiting.append(self._document(event, reason))
            self._arrived.set()

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._waiting:
                document = self._waiting.popleft()
                if not (is_done := await self._send(document)):
                    self._waiting.appendleft(document)
                await asyncio.sleep(1 / SENT_A_SECOND if is_done else RETRY)

    def _may_send(self, uid: str, reason: str) -> bool:
        bucket = self._buckets.pop((uid, reason), None) or Bucket(1 / INTERVAL, burst=BURST - 1)
        self._buckets[uid, reason] = bucket
        if len(self._buckets) > MOST_BUCKETS:
            del self._buckets[next(iter(self._buckets))]
        return bucket.take(time.monotonic())

    async def _send(self, document: Document) -> bool:
        """False if it is worth trying again. Its name is fixed, so a repeat makes no second one."""
        path = f"namespaces/{document['metadata']['namespace']}/events"
        try:
            await self._api.call("POST", path, body=document)
        except ApiError as error:
            status = error.status or HTTPStatus.SERVICE_UNAVAILABLE
            if status >= 500 or status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.UNAUTHORIZED):
                return False
            # So says a server that has yet to load its roles. A quota's refusal is for good.
            if status == HTTPStatus.FORBIDDEN and "cannot create resource" in str(error):
                self._link.failed(str(error))
                return False
            log.debug("an Event was refused: %s", error)
        else:
            self._link.works()
        return True

    def _document(self, event: Event, reason: str) -> Document:
        # The kubelet gives a node's name as its UID, and kubectl looks for that.
        subject = {"kind": "Node", "name": self._node_name, "uid": self._node_name}
        message = event.message
        if pod := event.pod:
            subject = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
            message = f"container {pod.container}: {message}" if pod.container else message
        when = datetime.fromtimestamp(event.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        name = f"{subject['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}"
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": subject.get("namespace", "default")},
            "involvedObject": {"apiVersion": "v1", **subject},
            "type": "Normal" if event.kind in ROUTINE else "Warning",
            "reason": reason,
            "message": printable(message)[:LONGEST_MESSAGE],
            "source": {"component": "gpuwarden", "host": self._node_name},
            "firstTimestamp": when,
            "lastTimestamp": when,
            "count": 1,
        }
