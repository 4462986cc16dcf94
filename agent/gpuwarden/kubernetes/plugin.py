"""The device plugin for one resource: its gRPC server, and its registration with the kubelet."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import grpc

from gpuwarden.kubernetes import protocol
from gpuwarden.kubernetes.allocator import Allocator
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.pods import Document
from gpuwarden.kubernetes.protocol import KubeletError, Message
from gpuwarden.kubernetes.requests import RefusalError

VERSION = "v1beta1"
OPTIONS = {"get_preferred_allocation_available": True}
KUBELET_SOCKET = "kubelet.sock"
REGISTER_PATIENCE = 5.0
LOOK_INTERVAL = 0.25
# A kubelet that starts ends any pod whose init container had a GPU, unless we register first.
LOOK_INTERVAL_WHILE_AWAY = 0.005
RETRY = 1.0
# The kubelet opens its stream as soon as it has taken a registration.
STREAM_PATIENCE = 3.0

Context = grpc.aio.ServicerContext[Message, Document]


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


class Plugin:
    def __init__(self, resource: str, folder: Path, allocator: Allocator, link: Link) -> None:
        self._resource, self._allocator, self._link = resource, allocator, link
        self._kubelet = folder / KUBELET_SOCKET
        self._socket = folder / f"gpuwarden-{re.sub(r'.*/', '', resource)}.sock"
        self._devices: Mapping[str, bool] | None = None
        self._streams: set[asyncio.Event] = set()

    @property
    def is_watched(self) -> bool:
        return bool(self._streams)

    def offer(self, devices: Mapping[str, bool]) -> Mapping[str, bool]:
        """Returns what is listed, in which a device that is no longer offered stays as unhealthy.

        The kubelet of 1.34 crashes if a device leaves the list while it is being allocated.
        """
        listed = dict.fromkeys(self._devices or (), False) | dict(devices)
        if listed != self._devices:
            self._devices = listed
            for changed in self._streams:
                changed.set()
        return listed

    async def run(self) -> None:
        while True:
            kubelet = _inode(self._kubelet)
            try:
                await self._serve_one_kubelet(kubelet)
            except KubeletError as error:
                self._link.failed(f"{error}; check that it runs, and kubernetes.plugin_folder")
            for _ in range(round(RETRY / LOOK_INTERVAL_WHILE_AWAY)):
                if _inode(self._kubelet) not in (kubelet, None):
                    break
                await asyncio.sleep(LOOK_INTERVAL_WHILE_AWAY)

    async def _serve_one_kubelet(self, kubelet: tuple[int, int] | None) -> None:
        """A kubelet that starts removes every socket in the folder, and forgets every plugin."""
        if kubelet is None:
            raise KubeletError(f"the kubelet has no socket at {self._kubelet}")
        server = grpc.aio.server(handlers=[self._handlers()])
        try:
            try:
                self._socket.unlink(missing_ok=True)
                server.add_insecure_port(f"unix:{self._socket}")
            except (OSError, RuntimeError):
                raise KubeletError(f"cannot listen at {self._socket}") from None
            await server.start()
            sockets = kubelet, _inode(self._socket)
            await self._register()
            watched_at = time.monotonic()
            while (_inode(self._kubelet), _inode(self._socket)) == sockets:
                if self._streams:
                    watched_at = time.monotonic()
                elif time.monotonic() - watched_at > STREAM_PATIENCE:
                    break
                await asyncio.sleep(LOOK_INTERVAL if self._streams else LOOK_INTERVAL_WHILE_AWAY)
        finally:
            await server.stop(None)

    async def _register(self) -> None:
        await protocol.call(
            self._kubelet,
            f"{VERSION}.Registration",
            "Register",
            REGISTER_PATIENCE,
            version=VERSION,
            endpoint=self._socket.name,
            resource_name=self._resource,
            options=OPTIONS,
        )
        self._link.works()

    def _handlers(self) -> grpc.GenericRpcHandler:
        return protocol.handlers(
            f"{VERSION}.DevicePlugin",
            GetDevicePluginOptions=self._options,
            ListAndWatch=self._list,
            GetPreferredAllocation=self._prefer,
            Allocate=self._allocate,
        )

    async def _options(self, _request: Message, _context: Context) -> Document:
        return OPTIONS

    async def _list(self, _request: Message, _context: Context) -> AsyncIterator[Document]:
        changed = asyncio.Event()
        self._streams.add(changed)
        try:
            while True:
                changed.clear()
                if self._devices is not None:
                    devices = [
                        {"ID": name, "health": "Healthy" if is_healthy else "Unhealthy"}
                        for name, is_healthy in self._devices.items()
                    ]
                    yield {"devices": devices}
                await changed.wait()
        finally:
            self._streams.discard(changed)

    async def _prefer(self, request: Message, _context: Context) -> Document:
        answers = []
        for each in request.container_requests:
            asked = each.available_deviceIDs, each.must_include_deviceIDs, each.allocation_size
            answers.append({"deviceIDs": await self._allocator.prefer(self._resource, *asked)})
        return {"container_responses": answers}

    async def _allocate(self, request: Message, context: Context) -> Document:
        try:
            answers = [
                await self._allocator.allocate(self._resource, each.devices_ids)
                for each in request.container_requests
            ]
        except RefusalError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"gpuwarden: {error}")
        return {"container_responses": answers}
