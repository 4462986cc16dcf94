"""A tenant, and what it was made from: a run, a container or a cgroup."""

from typing import Literal

from pydantic import Field

from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.validation import StrictModel

Runtime = Literal["docker", "podman", "containerd", "cri-o"]


class Run(StrictModel):
    """The `gpuwarden run` process that a tenant descends from."""

    boot_id: str
    pid: int
    start_ticks: int
    limits: Limits
    gpus: tuple[str, ...] = ()  # the UUIDs that its CUDA_VISIBLE_DEVICES named
    picked: bool = False  # the agent chose those


class PodRef(StrictModel):
    """A Kubernetes pod, or one of its containers."""

    uid: str
    namespace: str
    name: str
    container: str | None = None

    def names(self, tenant: str | None) -> tuple[str, ...]:
        """With the namespace: as in the pod, and as its tenant is called, which a rule can set."""
        own = f"{self.name}/{self.container}" if self.container else self.name
        return tuple(f"{self.namespace}/{name}" for name in (tenant, own) if name)


class Container(StrictModel):
    """Stored, so that its limits hold after a restart even if its runtime is down."""

    runtime: Runtime
    id: str
    name: str | None = None  # None until its runtime has answered
    limits: Limits = Limits()
    gpu_limits: dict[str, Limits] = Field(default_factory=dict)
    pod: PodRef | None = None
    labels: dict[str, str] = Field(default_factory=dict)  # see `kept_labels`
    granted: tuple[str, ...] = ()  # the UUIDs of the only cards that it may use, if any

    def is_astray(self, gpu: str) -> bool:
        return bool(self.granted) and gpu not in self.granted

    @property
    def is_read(self) -> bool:
        return self.name is not None


class Tenant(StrictModel):
    id: str
    name: str
    cgroup: str | None
    incarnation: str | None = None  # which of the cgroups that have had that path
    owner: Owner | None = None  # None until it is known
    is_part: bool = False  # one person's processes in a cgroup whose own id another tenant has
    run: Run | None = None
    container: Container | None = None
    shards: Limits | None = None  # what Slurm gave its job; None until Slurm has answered
    override: Limits = Limits()
    gpu_overrides: dict[str, Limits] = Field(default_factory=dict)
    # Those two are an operator's. These are its owner's, and are weaker than the config.
    owner_override: Limits = Limits()
    owner_gpu_overrides: dict[str, Limits] = Field(default_factory=dict)

    @property
    def pod(self) -> PodRef | None:
        return self.container.pod if self.container else None

    @property
    def has_override(self) -> bool:
        by_owner = self.owner_override.given() or self.owner_gpu_overrides
        return bool(self.override.given() or self.gpu_overrides or by_owner)

    @property
    def gpus_with_own_limits(self) -> tuple[str, ...]:
        by_container = self.container.gpu_limits if self.container else ()
        return (*self.gpu_overrides, *self.owner_gpu_overrides, *by_container)

    @property
    def is_stored(self) -> bool:
        is_read = self.shards is not None or (self.container and self.container.is_read)
        return bool(self.run or self.has_override or is_read)
