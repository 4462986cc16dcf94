"""Stored files that could not be read. Each is kept aside, and reported until acknowledged."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gpuwarden.errors import StoreError
from gpuwarden.node.stored.files import DamagedError

T = TypeVar("T")

# The names alone carry the state, since a rename works even on a full disk.
ASIDE, ACKNOWLEDGED = ".damaged-", ".acknowledged-"
FILES_OF_LIMITS = ("tenants.json", "gpus.json", "pods.json", "claims.json")


class Losses:
    def __init__(self, folder: Path) -> None:
        self.causes: dict[Path, str] = {}
        self._began = time.monotonic()
        self.add(sorted(folder.glob(f"*{ASIDE}*")))

    def add(self, kept: Iterable[Path]) -> None:
        """Files that are aside already."""
        self.causes = dict.fromkeys(kept, "could not be read") | self.causes

    def read(self, path: Path, load: Callable[[Path], T]) -> T | None:
        try:
            return load(path)
        except DamagedError as error:
            with suppress(OSError):  # Then nothing can be written over it either.
                path = path.rename(f"{path}{ASIDE}{time.time_ns() // 1_000_000}")
            self.causes[path] = str(error)
            return None

    @property
    def of_limits_at(self) -> float:
        """A process from before then may have had other limits than it seems to."""
        return self._began if any(map(holds_limits, self.causes)) else -math.inf

    def acknowledge(self) -> list[Path]:
        """Returns where the files now are."""
        moves = {p: p.with_name(p.name.replace(ASIDE, ACKNOWLEDGED)) for p in self.causes}
        done: list[Path] = []
        for old, new in moves.items():
            try:
                with suppress(FileNotFoundError):
                    old.rename(new)
                    done.append(old)
            except OSError as error:
                for undone in done:
                    moves[undone].rename(undone)
                raise StoreError(f"cannot rename {old} ({error.strerror})") from None
        self.causes = {}
        return list(moves.values())


def original_name(kept: Path) -> str:
    return kept.name.partition(ASIDE)[0]


def holds_limits(kept: Path) -> bool:
    return original_name(kept) in FILES_OF_LIMITS
