"""The device plugin for one resource: its gRPC server, and its registration with the kubelet."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import grpc

from gpuwarden.kubernetes import protocol
from gpuwarden.kubernetes.allocator import Allocator
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.protocol import KubeletError, Message, messages
from gpuwarden.kubernetes.requests import RefusalError

KUBELET_SOCKET = "kubelet.sock"
REGISTER_PATIENCE = 5.0
LOOK_INTERVAL = 0.25
# A kubelet that starts ends any pod whose init container had a GPU, unless we register first.
LOOK_INTERVAL_WHILE_AWAY = 0.005
RETRY = 1.0
# The kubelet opens its stream as soon as it has taken a registration.
STREAM_PATIENCE = 3.0

Context = grpc.aio.ServicerContext[Message, Message]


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

    def offer(self, devices: Mapping[str, bool]) -> None:
        if devices != self._devices:
            self._devices = devices
            for changed in self._streams:
                changed.set()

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
        registration = messages.Registration(
            version=protocol.VERSION,
            socket_name=self._socket.name,
            resource=self._resource,
            options=messages.Options(has_preferences=True),
        )
        await protocol.call(
            self._kubelet, protocol.REGISTER, registration, messages.Empty, REGISTER_PATIENCE
        )
        self._link.works()

    def _handlers(self) -> grpc.GenericRpcHandler:
        def handler(method: Any, asked: Any, answer: Any, *, streams: bool = False) -> Any:
            make = (
                grpc.unary_stream_rpc_method_handler
                if streams
                else grpc.unary_unary_rpc_method_handler
            )
            return make(method, asked.FromString, answer.SerializeToString)

        m = messages
        return grpc.method_handlers_generic_handler(
            protocol.PLUGIN_SERVICE,
            {
                "GetDevicePluginOptions": handler(self._options, m.Empty, m.Options),
                "ListAndWatch": handler(self._list, m.Empty, m.Devices, streams=True),
                "GetPreferredAllocation": handler(self._prefer, m.Choices, m.IdLists),
                "Allocate": handler(self._allocate, m.IdLists, m.Allocations),
            },
        )

    async def _options(self, _request: Message, _context: Context) -> Message:
        return messages.Options(has_preferences=True)

    async def _list(self, _request: Message, _context: Context) -> AsyncIterator[Message]:
        changed = asyncio.Event()
        self._streams.add(changed)
        try:
            while True:
                changed.clear()
                if self._devices is not None:
                    yield messages.Devices(
                        devices=[
                            {"id": name, "health": "Healthy" if is_healthy else "Unhealthy"}
                            for name, is_healthy in self._devices.items()
                        ]
                    )
                await changed.wait()
        finally:
            self._streams.discard(changed)

    async def _prefer(self, request: Message, _context: Context) -> Message:
        prefer = self._allocator.prefer
        return messages.IdLists(
            containers=[
                {"ids": await prefer(self._resource, each.available, each.required, each.count)}
                for each in request.containers
            ]
        )

    async def _allocate(self, request: Message, context: Context) -> Message:
        try:
            answers = [
                await self._allocator.allocate(self._resource, each.ids)
                for each in request.containers
            ]
        except RefusalError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"gpuwarden: {error}")
        return messages.Allocations(containers=answers)
