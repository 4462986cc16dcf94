"""A GPU, and the MIG instances on it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Identity:
    uuid: str
    name: str
    minor: int  # as in /dev/nvidia0, which need not follow its index
    instances: tuple[str, ...] = ()  # the UUIDs of its MIG devices
    cuda_cores: int = 0  # 0 if the driver does not say
    numa: int | None = None  # its NUMA node, if the machine has any


InstanceIds = tuple[int, int]
"""Of a GPU instance on its card, and of a compute instance in that."""


@dataclass(frozen=True)
class Instance:
    """A MIG device, which is what a program runs on. Its memory is that of its GPU instance."""

    ids: InstanceIds
    uuid: str | None = None  # None while only a process's ids tell of it
    profile: str | None = None
    memory_total: int | None = None
    memory_used: int | None = None
