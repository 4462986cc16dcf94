"""The resource names that pods ask for, and what each counts."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

Unit = Literal["cards", "blocks", "cores", "mib", "percent", "flag"]


@dataclass(frozen=True)
class Resource:
    name: str
    dialect: str
    unit: Unit

    @property
    def is_device(self) -> bool:
        """Whether it comes from the plugin. Only such a request makes the kubelet call it."""
        return self.unit in ("cards", "blocks")


RESOURCES = {
    resource.name: resource
    for resource in (
        Resource("nvidia.com/gpu", "hami", "cards"),
        Resource("nvidia.com/gpucores", "hami", "cores"),
        Resource("nvidia.com/gpumem", "hami", "mib"),
        Resource("nvidia.com/gpumem-percentage", "hami", "percent"),
        Resource("nvidia.com/priority", "hami", "flag"),
        Resource("volcano.sh/vgpu-number", "volcano", "cards"),
        Resource("volcano.sh/vgpu-cores", "volcano", "cores"),
        Resource("volcano.sh/vgpu-memory", "volcano", "mib"),
        Resource("volcano.sh/vgpu-memory-percentage", "volcano", "percent"),
        Resource("volcano.sh/gpu-mem.128Mi", "huawei", "blocks"),
        Resource("volcano.sh/gpu-core.percentage", "huawei", "cores"),
    )
}
XGPU_CARDS = "volcano.sh/gpu-num"

_QUANTITY = re.compile(r"\+?([0-9.]{1,30}(?:[eE][-+]?[0-9]{1,2})?)(?:([kKMGTPE])(i)?)?")


def of_dialects(dialects: Collection[str]) -> list[Resource]:
    return [resource for resource in RESOURCES.values() if resource.dialect in dialects]


def whole_quantity(text: object) -> int | None:
    """The API server holds extended resources to whole numbers, but writes 20000 as `20k`."""
    if not (match := _QUANTITY.fullmatch(str(text))):
        return None
    power = "KMGTPE".index(match[2].upper()) + 1 if match[2] else 0
    try:
        return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)
    except ArithmeticError:
        return None
