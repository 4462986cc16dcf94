"""The one door to the API server. Answers stay plain JSON, which is far cheaper than models."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self

import aiohttp
from kubernetes_asyncio import client, config

from gpuwarden import __version__
from gpuwarden.errors import BadInputError
from gpuwarden.kubernetes.pods import Document

PATIENCE = 10.0
# A connection that has died silently is noticed only when its watch should have ended.
WATCH_SECONDS = 60
REMEDIES = {401: "check the agent's credentials", 403: "grant it in the agent's ClusterRole"}


class ApiError(Exception):
    def __init__(self, cause: str, status: int | None = None) -> None:
        remedy = REMEDIES.get(status or 0, "the limits in force are kept")
        super().__init__(f"{cause}; {remedy}")
        self.status = status


def _refusal(status: Document) -> ApiError:
    message = str(status.get("message", ""))[:300]
    return ApiError(f"the API server answered {status.get('code')}: {message}", status.get("code"))


class Api:
    def __init__(self, api_client: Any) -> None:
        self._client = api_client

    @classmethod
    async def open(cls, kubeconfig: Path | None) -> Self:
        """Reads files only, so the agent starts while the API server is away."""
        settings = client.Configuration()
        try:
            if kubeconfig:
                await config.load_kube_config(
                    str(kubeconfig), client_configuration=settings, persist_config=False
                )
            else:
                config.load_incluster_config(client_configuration=settings)
            api_client = client.ApiClient(settings)
        except Exception as error:  # It raises whatever its parsers do, which may quote a token.
            known = isinstance(error, config.ConfigException | OSError)
            cause = error if known else "it cannot be parsed"
            raise BadInputError(
                f"kubernetes.kubeconfig: {kubeconfig} cannot be used ({cause})"
                if kubeconfig
                else f"the agent has no service account ({cause}); set kubernetes.kubeconfig"
            ) from None
        api_client.user_agent = f"gpuwarden/{__version__}"
        return cls(api_client)

    async def close(self) -> None:
        await self._client.close()

    async def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Document | None = None,
    ) -> Document:
        async with self._answer(method, path, query or {}, body, PATIENCE) as response:
            document: Document = json.loads(await response.read())
            return document

    @asynccontextmanager
    async def watch(
        self, path: str, query: Mapping[str, str]
    ) -> AsyncIterator[AsyncIterator[tuple[str, Document]]]:
        async def changes(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[str, Document]]:
            async for line in response.content:
                change = json.loads(line)
                if change["type"] == "ERROR":
                    raise _refusal(change["object"])
                yield change["type"], change["object"]

        query = {**query, "watch": "true", "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(WATCH_SECONDS)
        async with self._answer("GET", path, query, None, WATCH_SECONDS + PATIENCE) as response:
            yield changes(response)

    @asynccontextmanager
    async def _answer(
        self, method: str, path: str, query: Mapping[str, str], body: object, patience: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            async with await self._client.call_api(
                path if path.startswith("/") else f"/api/v1/{path}",
                method,
                query_params=list(query.items()),
                header_params={"Accept": "application/json", "Content-Type": kind},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=patience,
            ) as response:
                if response.status >= 300:
                    is_json = response.content_type == "application/json"
                    status = await response.json() if is_json else {"message": response.reason}
                    raise _refusal(status | {"code": response.status})
                yield response
        except TimeoutError:
            raise ApiError(f"the API server did not answer in {patience:g} s") from None
        except (aiohttp.ClientError, OSError, config.ConfigException) as error:
            raise ApiError(f"the API server cannot be reached ({error})") from None
        except json.JSONDecodeError:
            raise ApiError("the API server's answer is not JSON") from None
