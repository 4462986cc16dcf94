"""Lists and then watches one kind of object, for ever."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol

from gpuwarden.host.rates import Backoff
from gpuwarden.kubernetes.client import Api, ApiError
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.pods import Document

FIRST_RETRY, LONGEST_RETRY = 0.2, 3.0
CATCH_UP_PATIENCE = 1.2


class Follower(Protocol):
    def replace(self, documents: Iterable[Document]) -> None: ...

    def put(self, document: Document) -> None: ...

    def remove(self, document: Document) -> None: ...


class Watch:
    def __init__(self, api: Api, path: str, selector: str, link: Link) -> None:
        self._api, self._path, self._query = api, path, {"fieldSelector": selector}
        self._link = link
        self.has_listed = False
        self._wanted = asyncio.Event()
        self._waiting: list[asyncio.Future[bool]] = []

    async def catch_up(self) -> bool:
        """True once the follower has all that was so at the call. One stream keeps it in order."""
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append(answer)
        self._wanted.set()
        await asyncio.wait([answer], timeout=CATCH_UP_PATIENCE)
        return answer.done() and answer.result()

    async def run(self, follower: Follower) -> None:
        backoff = Backoff(FIRST_RETRY, LONGEST_RETRY)
        while True:
            try:
                version = await self._list(follower)
                await self._follow_until_wanted(follower, version)
                backoff.succeed()
                continue
            except ApiError as error:
                if error.status != HTTPStatus.GONE:  # An expired watch is routine.
                    self._link.failed(str(error))
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff.fail(time.monotonic())):
                    await self._wanted.wait()

    async def _list(self, follower: Follower) -> str:
        waiting, self._waiting, listed = self._waiting, [], False
        self._wanted.clear()
        try:
            answer = await self._api.call("GET", self._path, self._query)
            follower.replace(answer.get("items") or ())
            self.has_listed = listed = True
            return str(answer["metadata"]["resourceVersion"])
        finally:
            for future in waiting:
                future.set_result(listed)

    async def _follow_until_wanted(self, follower: Follower, version: str) -> None:
        following = asyncio.create_task(self._follow(follower, version))
        wanted = asyncio.create_task(self._wanted.wait())
        try:
            await asyncio.wait([following, wanted], return_when=asyncio.FIRST_COMPLETED)
            if following.done():
                following.result()
        finally:
            following.cancel()
            wanted.cancel()
            await asyncio.gather(following, wanted, return_exceptions=True)

    async def _follow(self, follower: Follower, version: str) -> None:
        while True:
            async with self._api.watch(
                self._path, self._query | {"resourceVersion": version}
            ) as changes:
                self._link.works()
                async for kind, document in changes:
                    version = document["metadata"]["resourceVersion"]
                    if kind == "DELETED":
                        follower.remove(document)
                    elif kind != "BOOKMARK":
                        follower.put(document)
            await asyncio.sleep(FIRST_RETRY)  # A server that is shutting down ends each at once.
