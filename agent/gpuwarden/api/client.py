"""A client for the agent's Unix socket. It uses only the standard library, to start quickly."""

import http.client
import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from gpuwarden.errors import BadInputError, UserError

T = TypeVar("T")

TIMEOUT_SECONDS = 15
BAD_INPUT_STATUSES = (400, 404, 413, 422)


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
            error = BadInputError if status in BAD_INPUT_STATUSES else UserError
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
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(self._timeout)
        where = self._socket_path
        try:
            connection.sock.connect(str(where))
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, parse(response.read())
        except (FileNotFoundError, ConnectionRefusedError):
            remedy = "start the service, or `gpuwarden agent`"
            raise UserError(f"no agent is running at {where}; {remedy}") from None
        except PermissionError:
            raise UserError(f"not permitted to use {where}; be root or join its group") from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise UserError(f"the agent at {where} did not answer ({error}); see its log") from None
        finally:
            connection.close()
