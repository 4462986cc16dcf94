"""This node's prepared claims and their users, on disk for a restart with no API server."""

import asyncio
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuwarden.kubernetes.dra.claims import Claim, Use
from gpuwarden.kubernetes.dra.parts import Parts, User, divide
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.stored.files import read_file, write_file

FORMAT_VERSION = 1


class File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    claims: list[Claim]
    uses: dict[str, tuple[Use, ...]]  # by the pod's UID


def load(path: Path) -> File | None:
    return read_file(path, File, FORMAT_VERSION)


class ClaimStore:
    def __init__(self, path: Path, stored: File | None) -> None:
        self._path, self._saving = path, asyncio.Lock()
        self.claims = {claim.uid: claim for claim in stored.claims} if stored else {}
        self.uses = dict(stored.uses) if stored else {}
        self.parts: Parts = divide(self.claims.values(), self.uses)
        self._saved = self._file()

    def put(self, claim: Claim) -> None:
        self.claims[claim.uid] = claim
        self._changed()

    def remove(self, uid: str) -> None:
        if self.claims.pop(uid, None):
            self._changed()

    def set_uses(self, pod_uid: str, uses: tuple[Use, ...]) -> None:
        if self.uses.get(pod_uid, ()) != uses:
            self.uses = {uid: own for uid, own in (self.uses | {pod_uid: uses}).items() if own}
            self._changed()

    def users(self, claim: Claim, request: str | None = None) -> set[User]:
        shares = [share for share in claim.shares if request in (None, share.request)]
        return {
            (uid, use.container)
            for uid, own in self.uses.items()
            for use in own
            if any(use.covers(claim, share) for share in shares)
        }

    def is_known(self, user: User) -> bool:
        """Whether we have all its claims. Another may be unread yet, or another driver's."""
        shares = [(claim, share) for claim in self.claims.values() for share in claim.shares]
        own = (use for use in self.uses.get(user[0], ()) if use.container == user[1])
        return all(any(use.covers(*each) for each in shares) for use in own)

    async def save(self) -> None:
        """Raises StoreError. It writes only after a change."""
        await asyncio.shield(self._save())  # A thread cannot be cancelled, so the lock must stay.

    def _changed(self) -> None:
        self.parts = divide(self.claims.values(), self.uses)

    def _file(self) -> File:
        return File(version=FORMAT_VERSION, claims=list(self.claims.values()), uses=self.uses)

    async def _save(self) -> None:
        async with self._saving:
            if (file := self._file()) != self._saved:
                await asyncio.to_thread(write_file, self._path, file)
                self._saved = file
