"""The files that carry `run` tenants, containers and API overrides across a restart."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuwarden.model.gpu_settings import GpuSettings
from gpuwarden.model.tenant import Tenant
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.stored.files import read_file, write_file

FORMAT_VERSION = 4
GPUS_FORMAT_VERSION = 1


class _File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    tenants: list[Tenant]


class _GpusFile(StrictModel):
    version: Annotated[int, Field(ge=1)]
    gpus: dict[str, GpuSettings]  # by UUID, since indexes change as cards come and go


def load(path: Path) -> list[Tenant]:
    file = read_file(path, _File, FORMAT_VERSION)
    return file.tenants if file else []


def save(path: Path, tenants: Iterable[Tenant]) -> None:
    kept = [tenant for tenant in tenants if tenant.is_stored]
    write_file(path, _File(version=FORMAT_VERSION, tenants=kept))


def load_gpus(path: Path) -> dict[str, GpuSettings]:
    file = read_file(path, _GpusFile, GPUS_FORMAT_VERSION)
    return file.gpus if file else {}


def save_gpus(path: Path, overrides: Mapping[str, GpuSettings]) -> None:
    write_file(path, _GpusFile(version=GPUS_FORMAT_VERSION, gpus=dict(overrides)))
