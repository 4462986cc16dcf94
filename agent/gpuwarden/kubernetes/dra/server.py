"""The socket at which the kubelet finds the driver, registers it, and has it prepare claims."""

import asyncio
import time
from pathlib import Path

import grpc

from gpuwarden.kubernetes import protocol
from gpuwarden.kubernetes.dra import DRIVER
from gpuwarden.kubernetes.dra.claims import Claim
from gpuwarden.kubernetes.dra.preparer import Preparer
from gpuwarden.kubernetes.dra.slices import device_name
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.pods import Document
from gpuwarden.kubernetes.protocol import Message

SERVICE = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
INTERVAL = 1.0
REGISTER_PATIENCE = 30.0
REMEDY = "check that the kubelet runs, and kubernetes.registry_folder"


class Server:
    """A kubelet that starts looks through the folder, so its restart needs nothing of us."""

    def __init__(self, folder: Path, pool: str, preparer: Preparer, link: Link) -> None:
        self._socket = folder / f"{DRIVER}.sock"
        self._pool, self._preparer, self._link = pool, preparer, link
        self._was_told = False

    async def run(self) -> None:
        while True:
            await self._serve()
            await asyncio.sleep(INTERVAL)

    async def _serve(self) -> None:
        registration = protocol.handlers(
            "pluginregistration.Registration",
            GetInfo=self._info,
            NotifyRegistrationStatus=self._registered,
        )
        claims = protocol.handlers(
            SERVICE, NodePrepareResources=self._prepare, NodeUnprepareResources=self._unprepare
        )
        server = grpc.aio.server(handlers=[registration, claims])
        try:
            try:
                self._socket.unlink(missing_ok=True)
                server.add_insecure_port(f"unix:{self._socket}")
            except (OSError, RuntimeError):
                self._link.failed(f"cannot listen at {self._socket}; {REMEDY}")
                return
            self._was_told, began = False, time.monotonic()
            await server.start()
            while self._socket.exists():
                if not self._was_told and time.monotonic() - began > REGISTER_PATIENCE:
                    self._link.failed(f"no kubelet has come to {self._socket}; {REMEDY}")
                await asyncio.sleep(INTERVAL)
        finally:
            await server.stop(None)

    async def _info(self, _request: Message, _context: object) -> Document:
        # With no endpoint the kubelet keeps to this socket, by its own path to it.
        return {"type": "DRAPlugin", "name": DRIVER, "supported_versions": ["v1.DRAPlugin"]}

    async def _registered(self, status: Message, _context: object) -> Document:
        self._was_told = True
        if status.plugin_registered:
            self._link.works()
        else:
            self._link.failed(f"the kubelet refused it ({status.error[:300]})")
        return {}

    async def _prepare(self, request: Message, _context: object) -> Document:
        names = {claim.uid: (claim.namespace, claim.name) for claim in request.claims}
        # A call that the kubelet gives up must not stop halfway.
        outcomes = await asyncio.shield(self._preparer.prepare(names))
        return {"claims": {uid: self._answer(outcome) for uid, outcome in outcomes.items()}}

    async def _unprepare(self, request: Message, _context: object) -> Document:
        uids = [claim.uid for claim in request.claims]
        error = await asyncio.shield(self._preparer.unprepare(uids))
        return {"claims": {uid: {"error": error} for uid in uids}}

    def _answer(self, outcome: Claim | str) -> Document:
        if isinstance(outcome, str):
            return {"error": outcome}
        devices = [
            {
                "request_names": [share.request],
                "pool_name": self._pool,
                "device_name": device_name(share.key),
                "cdi_device_ids": outcome.cdi_ids[share.request],
            }
            for share in outcome.shares
        ]
        return {"devices": devices}
