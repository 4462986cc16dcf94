"""The files that carry `run` tenants, containers and API overrides across a restart."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuwarden.model.gpu_settings import GpuSettings
from gpuwarden.model.tenant import Tenant
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.stored.files import read_file, write_file, write_text

FORMAT_VERSION = 4
GPUS_FORMAT_VERSION = 1

Entries = dict[str, tuple[Tenant, str]]
"""By id, each record that was last saved, and its text. That is empty if it is not stored."""


class _File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    tenants: list[Tenant]


class _GpusFile(StrictModel):
    version: Annotated[int, Field(ge=1)]
    gpus: dict[str, GpuSettings]  # by UUID, since indexes change as cards come and go


def load(path: Path) -> list[Tenant]:
    file = read_file(path, _File, FORMAT_VERSION)
    return file.tenants if file else []


def save(path: Path, tenants: Iterable[Tenant], known: Entries | None = None) -> None:
    """Records never change, so with the same `known` each time only new ones are put in words."""
    known = {} if known is None else known
    entries = {tenant.id: _entry(tenant, known.get(tenant.id)) for tenant in tenants}
    known.clear()
    known.update(entries)
    listed = ",\n".join(text for _, text in entries.values() if text)
    write_text(path, f'{{"version": {FORMAT_VERSION}, "tenants": [\n{listed}\n]}}')


def _entry(tenant: Tenant, known: tuple[Tenant, str] | None) -> tuple[Tenant, str]:
    if known and known[0] is tenant:
        return known
    return tenant, tenant.model_dump_json(indent=1) if tenant.is_stored else ""


def load_gpus(path: Path) -> dict[str, GpuSettings]:
    file = read_file(path, _GpusFile, GPUS_FORMAT_VERSION)
    return file.gpus if file else {}


def save_gpus(path: Path, overrides: Mapping[str, GpuSettings]) -> None:
    write_file(path, _GpusFile(version=GPUS_FORMAT_VERSION, gpus=dict(overrides)))
