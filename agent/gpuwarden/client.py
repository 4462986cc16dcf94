"""A client for the agent's Unix socket. It uses only the standard library, to start quickly."""

import http.client
import json
import socket
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from gpuwarden.errors import BadInputError, NotFoundError, UserError

T = TypeVar("T")

TIMEOUT_SECONDS = 15
# Asked with this, the agent makes a change only if it has first managed to send that.
PREFERENCE = "processing"
ACCEPTED = b"HTTP/1.1 102 Processing\r\n\r\n"


class UnconfirmedError(UserError):
    """The one outcome that is neither success nor a failure that has changed nothing."""

    exit_code = 3

    def __init__(self) -> None:
        super().__init__(
            "the agent accepted the change, but its answer was lost, so the change may be in "
            "force; see `gpuwarden status`"
        )


class NoAgentError(UserError):
    """Nothing listens on the socket."""


class TryAgainError(UserError):
    """The agent did not answer, or is too busy. Nothing was changed."""


_ERRORS: dict[int, type[UserError]] = {
    **dict.fromkeys((400, 413, 422), BadInputError),
    404: NotFoundError,
    **dict.fromkeys((429, 503), TryAgainError),
}


def tenant_path(id_or_name: str) -> str:
    return "/v1/tenants/" + quote(id_or_name, safe="", errors="replace")


def gpu_path(index_or_uuid: str) -> str:
    return "/v1/gpus/" + quote(index_or_uuid, safe="", errors="replace")


class Client:
    def __init__(self, socket_path: Path, timeout: float = TIMEOUT_SECONDS) -> None:
        self._socket_path, self._timeout = socket_path, timeout

    def request(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        status, document = self.exchange(method, path, None if body is None else json.dumps(body))
        if status >= 400:
            error = _ERRORS.get(status, UserError)
            raise error(document.get("detail") or f"the agent answered {status}")
        return document

    def exchange(
        self, method: str, path: str, body: str | bytes | None = None
    ) -> tuple[int, dict[str, Any]]:
        return self._exchange(method, path, body, json.loads)

    def text(self, path: str) -> str:
        return self._exchange("GET", path, None, bytes.decode)[1]

    def _exchange(
        self, method: str, path: str, body: str | bytes | None, parse: Callable[[bytes], T]
    ) -> tuple[int, T]:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = line = socket.socket(socket.AF_UNIX)
        where, is_accepted = self._socket_path, False
        headers = {"Content-Type": "application/json", "Prefer": PREFERENCE}
        try:
            self._connect(line)
            connection.request(method, path, body, headers)
            if is_accepted := _is_accepted(line):
                _wait_for_outcome(line)
            response = connection.getresponse()
            return response.status, parse(response.read())
        except (FileNotFoundError, ConnectionRefusedError):
            remedy = "start the service, or `gpuwarden agent`"
            raise NoAgentError(f"no agent is running at {where}; {remedy}") from None
        except PermissionError:
            raise UserError(f"not permitted to use {where}; be root or join its group") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            if is_accepted:
                raise UnconfirmedError from None
            outcome = "" if method == "GET" else ", and nothing was changed"
            raise TryAgainError(
                f"the agent at {where} did not answer ({error}){outcome}; see its log"
            ) from None
        finally:
            connection.close()

    def _connect(self, line: socket.socket) -> None:
        """Blocking, since only then does a Unix socket wait for room in a full backlog."""
        patience = struct.pack("ll", *divmod(round(self._timeout * 1e6), 10**6))
        line.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, patience)
        line.connect(str(self._socket_path))
        line.settimeout(self._timeout)


def _is_accepted(line: socket.socket) -> bool:
    """Raises TimeoutError only once the agent can no longer accept."""
    try:
        first = line.recv(len(ACCEPTED), socket.MSG_PEEK)
    except TimeoutError:
        line.shutdown(socket.SHUT_RD)  # Whatever the agent sends from now on fails.
        first = line.recv(len(ACCEPTED), socket.MSG_PEEK)
        if not first:
            raise
    if first == ACCEPTED:
        line.recv(len(ACCEPTED))
    return first == ACCEPTED


def _wait_for_outcome(line: socket.socket) -> None:
    """For as long as it takes: the change can no longer be called off."""
    try:
        line.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        print("gpuwarden: the agent has accepted the change; waiting for it", file=sys.stderr)
    line.settimeout(None)
