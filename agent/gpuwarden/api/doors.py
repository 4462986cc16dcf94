"""Who a request is from: by socket credentials on the Unix socket, and by token over TCP."""

import hmac
import os
import socket
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from aiohttp import web

from gpuwarden.api.confirmation import CallerGoneError
from gpuwarden.api.connections import Connection
from gpuwarden.api.route import Access
from gpuwarden.discovery.owners import owner_of, owner_of_uid
from gpuwarden.errors import ForbiddenError, UserError
from gpuwarden.host.peers import credentials
from gpuwarden.host.procfs import peer_of
from gpuwarden.host.users import holder_of, user_name
from gpuwarden.node.caller import Caller, Role
from gpuwarden.node.limited_caller import refuse_limited_caller
from gpuwarden.node.services import Services

FOR_OPERATORS = "only an operator may do that; be root or join the socket's group"


class NoTokenError(UserError):
    def __init__(self) -> None:
        super().__init__("send the agent's token, as in `Authorization: Bearer TOKEN`")


class Door(Protocol):
    def check(self, request: web.Request) -> None:
        """Refuses whoever may ask nothing at all."""

    async def caller(self, request: web.Request, access: Access) -> Caller:
        """Refuses whoever may not call a route with this access."""


def _only_reads(request: web.Request) -> bool:
    return request.method in ("GET", "HEAD")


class TokenDoor:
    def __init__(self, tokens: Mapping[Role, str]) -> None:
        self._tokens = tokens

    def check(self, request: web.Request) -> None:
        self._role(request)

    async def caller(self, request: web.Request, access: Access) -> Caller:
        role = self._role(request)
        if role == "reader" and not _only_reads(request):
            raise ForbiddenError("the read token changes nothing; send api.token instead")
        return Caller(f"the token, from {request.remote}", role=role)

    def _role(self, request: web.Request) -> Role:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        for role, token in self._tokens.items():
            is_right = hmac.compare_digest(given.encode(errors="replace"), token.encode())
            if is_right and scheme.lower() == "bearer":
                return role
        raise NoTokenError


class SocketDoor:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.group: int | None = None  # the socket's, whose members are operators

    @property
    def is_open_to_users(self) -> bool:
        return self._services.registry.operator.people.has_self_service

    def user_of(self, raw: socket.socket) -> int | None:
        """None for an operator."""
        uid, groups = credentials(raw)
        return None if uid in (0, os.geteuid()) or self.group in groups else holder_of(uid)

    def check(self, request: web.Request) -> None:
        # The socket's mode is not enough, since a connection can outlast a reload.
        if Connection.of(request).user is not None and not self.is_open_to_users:
            raise ForbiddenError(FOR_OPERATORS)

    async def caller(self, request: web.Request, access: Access) -> Caller:
        connection = Connection.of(request)
        if connection.user is not None and access != "own":
            raise ForbiddenError(FOR_OPERATORS)
        if not connection.is_open:
            raise CallerGoneError
        if _only_reads(request):  # No event will name them, so there is no wait for a name.
            owner = owner_of_uid(holder_of(credentials(connection.raw)[0]))
            role: Role = "operator" if connection.user is None else "user"
            return Caller(owner.name, role=role, owner=owner)
        process, uid = peer_of(connection.raw)
        with connection.busy():
            name = await user_name(uid)
        caller = Caller(name, process, owner=owner_of_uid(holder_of(uid)))
        if connection.user is not None:
            return replace(caller, role="user")
        if uid == 0:
            login = owner_of(process) if process else None
            if login and login.uid:
                with connection.busy():
                    return replace(caller, name=f"{await user_name(login.uid)} as root")
            return caller
        try:
            refuse_limited_caller(self._services, process)
        except ForbiddenError:
            if access != "own" or not self.is_open_to_users:
                raise
            return replace(caller, role="user")  # They keep what anyone may do.
        return caller
