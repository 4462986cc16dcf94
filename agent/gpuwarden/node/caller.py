"""Whoever asks for something."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpuwarden.host.procfs import Process
from gpuwarden.model.owner import Owner

# An operator may do everything, a reader may see everything, and a user has only what is theirs.
Role = Literal["operator", "reader", "user"]


@dataclass(frozen=True)
class Caller:
    name: str  # for events
    process: Process | None = None  # known only on the Unix socket
    # The last step before a change is made. It raises UserError if the caller has given up.
    confirm: Callable[[], None] = lambda: None
    role: Role = "operator"
    owner: Owner | None = None  # who they are; known only on the Unix socket

    def owns(self, owner: Owner | None) -> bool:
        return bool(self.owner and owner and self.owner.key == owner.key)

    def may_see(self, owner: Owner | None) -> bool:
        return self.role != "user" or self.owns(owner)

    def may_change(self, owner: Owner | None) -> bool:
        return self.role == "operator" or (self.role == "user" and self.owns(owner))
