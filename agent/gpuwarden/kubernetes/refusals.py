"""The controllers whose pods were refused lately, kept on disk so that a restart costs no pod."""

import asyncio
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuwarden.kubernetes.pods import Pod
from gpuwarden.kubernetes.waiting import kind_of
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.stored.files import read_file, write_file

FORMAT_VERSION = 1
MOST_FAILURES, PERIOD = 3, 300.0
# For its replacement to come. A Job waits 10 s before the first, and 20 s before the second.
GRACE = 30.0
MOST_KEPT = 32


class Refusal(StrictModel):
    pod: Pod
    times: tuple[float, ...]  # of the latest failures of its kind


class _File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    refusals: list[Refusal]


def load(path: Path) -> list[Refusal]:
    file = read_file(path, _File, FORMAT_VERSION)
    return file.refusals if file else []


class Refusals:
    def __init__(self, path: Path, stored: list[Refusal], now: float) -> None:
        self._path, self._saving = path, asyncio.Lock()
        self.kinds = {kind_of(each.pod): each for each in stored}
        self._seen_at = dict.fromkeys(self.kinds, now)
        self._saved = stored

    def add(self, pod: Pod, now: float) -> None:
        kind = kind_of(pod)
        times = self.kinds.pop(kind).times if kind in self.kinds else ()
        pod = pod.model_copy(update={"grants": {}})
        self.kinds[kind] = Refusal(pod=pod, times=(*times, now)[-MOST_FAILURES:])
        self._seen_at[kind] = now
        if len(self.kinds) > MOST_KEPT:
            self._forget(next(iter(self.kinds)))

    def failures(self, kind: str, now: float) -> int:
        times = self.kinds[kind].times if kind in self.kinds else ()
        return sum(0 <= now - each < PERIOD for each in times)

    def expire(self, waiting: Collection[str], now: float) -> None:
        for kind in list(self.kinds):
            if kind in waiting:
                self._seen_at[kind] = now
            elif abs(now - self._seen_at[kind]) > GRACE:
                self._forget(kind)

    async def save(self) -> None:
        """Raises StoreError."""
        await asyncio.shield(self._save())  # A thread cannot be cancelled, so the lock must stay.

    async def _save(self) -> None:
        async with self._saving:
            if (refusals := list(self.kinds.values())) != self._saved:
                file = _File(version=FORMAT_VERSION, refusals=refusals)
                await asyncio.to_thread(write_file, self._path, file)
                self._saved = refusals

    def _forget(self, kind: str) -> None:
        del self.kinds[kind], self._seen_at[kind]
