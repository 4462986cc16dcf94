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


class _File(StrictModel):
    version: Annotated[int, Field(ge=1)]
    tenants: list[Tenant]


class _GpusFile(StrictModel):
    version: Annotated[int, Field(ge=1)]
    gpus: dict[str, GpuSettings]  # by UUID, since indexes change as cards come and go


def load(path: Path) -> list[Tenant]:
    file = read_file(path, _File, FORMAT_VERSION)
    return file.tenants if file else []


class Texts:
    """Each tenant as it was last saved. A change makes a new record, so only that is spelt anew."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Tenant, str]] = {}

    def of(self, tenants: Iterable[Tenant]) -> list[str]:
        last = self._last
        self._last = now = {
            each.id: known if (known := last.get(each.id)) and known[0] is each else _spelt(each)
            for each in tenants
        }
        return [text for _, text in now.values() if text]


def _spelt(tenant: Tenant) -> tuple[Tenant, str]:
    if not tenant.is_stored:
        return tenant, ""
    return tenant, "  " + tenant.model_dump_json(indent=1).replace("\n", "\n  ")


def save(path: Path, tenants: Iterable[Tenant], texts: Texts | None = None) -> None:
    listed = ",\n".join((texts or Texts()).of(tenants))
    write_text(path, f'{{\n "version": {FORMAT_VERSION},\n "tenants": [\n{listed}\n ]\n}}')


def load_gpus(path: Path) -> dict[str, GpuSettings]:
    file = read_file(path, _GpusFile, GPUS_FORMAT_VERSION)
    return file.gpus if file else {}


def save_gpus(path: Path, overrides: Mapping[str, GpuSettings]) -> None:
    write_file(path, _GpusFile(version=GPUS_FORMAT_VERSION, gpus=dict(overrides)))
