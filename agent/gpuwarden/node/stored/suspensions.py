"""The file that says who is suspended. A process is in it before anything is done to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from gpuwarden.errors import StoreError
from gpuwarden.host.procfs import Process, boot_id
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.stored.files import read_file, write_file

FORMAT_VERSION = 1
FILE_NAME, LOCK_NAME = "suspended.json", "checkpoint.lock"

Phase = Literal["suspending", "suspended", "resuming"]
Means = Literal["swap", "checkpoint"]


class Parked(StrictModel):
    pid: Annotated[int, Field(gt=0, lt=1 << 31)]
    start_ticks: int
    means: Means
    sizes: dict[str, Annotated[int, Field(ge=0)]]  # what it held, by the GPU's UUID

    @property
    def process(self) -> Process:
        return Process(self.pid, self.start_ticks)


class Suspension(StrictModel):
    name: str  # the tenant's
    phase: Phase
    simulated: bool
    processes: list[Parked]
    by_owner: bool = False  # Otherwise only an operator may resume it.

    def by(self, means: Means) -> dict[Process, dict[str, int]]:
        """Those that are alive, and what each held."""
        chosen = (each for each in self.processes if each.means == means)
        return {each.process: each.sizes for each in chosen if each.process.is_alive()}


class _File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    boot_id: str  # A pid and a start time name one process only within a boot.
    tenants: dict[str, Suspension]  # by id


def load(path: Path) -> dict[str, Suspension]:
    file = read_file(path, _File, FORMAT_VERSION)
    return file.tenants if file and file.boot_id == boot_id() else {}


def save(path: Path, tenants: Mapping[str, Suspension]) -> None:
    if tenants:
        write_file(path, _File(version=FORMAT_VERSION, boot_id=boot_id(), tenants=dict(tenants)))
        return
    try:
        path.unlink(missing_ok=True)  # That works on a full disk too.
    except OSError as error:
        raise StoreError(f"cannot remove {path} ({error.strerror})") from None
