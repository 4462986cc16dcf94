"""What the API reports. Whatever is not known is null, never zero."""

from typing import Any, Literal, get_args, get_type_hints

from pydantic import BaseModel, Field, create_model

from gpuwarden.model.budget_view import BudgetView
from gpuwarden.model.entitlement import Policy
from gpuwarden.model.event import Event
from gpuwarden.model.gpu_settings import GpuSource
from gpuwarden.model.keys import KEYS, LimitValues
from gpuwarden.model.limits import Source
from gpuwarden.model.owner import Owner
from gpuwarden.model.swap import Obstacle, Wait
from gpuwarden.model.tenant import PodRef, Runtime
from gpuwarden.model.units import Size
from gpuwarden.model.vitals import Vitals


class EventList(BaseModel):
    events: list[Event]


_VALUES: dict[str, Any] = {
    name: (str | None if Size in get_args(kind) else kind, Field(description=KEYS[name].meaning))
    for name, kind in get_type_hints(LimitValues).items()
}


class LimitsView(create_model("Values", **_VALUES)):  # type: ignore[misc]
    sources: dict[str, Source] = Field(description="Where each limit that is set came from")


class InstanceName(BaseModel):
    """A MIG device."""

    uuid: str | None
    profile: str | None
    gpu_instance: int
    compute_instance: int


class ProcessView(BaseModel):
    pid: int
    name: str
    memory_bytes: int | None = Field(description="As NVML shows it, contexts included")
    managed_bytes: int | None = Field(description="Managed memory, which only a shim can count")
    swapped_bytes: int = Field(description="On the host, and so not in memory_bytes")
    has_shim: bool
    why_no_shim: str | None = Field(description="For a limited process: the cause, and its remedy")
    instances: list[InstanceName] = Field(description="The MIG instances that it is on")


class ResidencyView(BaseModel):
    """Where memory is."""

    resident_bytes: int = Field(description="On the card")
    swapped_bytes: int = Field(description="On the host alone")
    unmovable_bytes: int = Field(description="The resident part that cannot be swapped at present")


class SwapView(ResidencyView):
    """One tenant on one GPU. Wake-ups are of whole processes, so all its GPUs show the same."""

    host_bytes: int = Field(description="Its host pages, with those kept for its next swap")
    wakes: int = Field(description="Wake-ups since the agent started")
    wake_seconds: float = Field(description="Their delays, added up")
    last_wake_seconds: float | None
    obstacle: Obstacle | None = Field(description="Why it did not swap out when it was last told")


class SwapSpaceView(BaseModel):
    used_bytes: int = Field(description="Host pages that tenants hold for swap")
    allowed_bytes: int


class UsageView(BaseModel):
    """One tenant on one GPU."""

    uuid: str
    index: int
    instances: list[InstanceName] = Field(description="Under MIG, its percentages are of these")
    limits: LimitsView
    usage: float | None = Field(description="Percent of the GPU's time, over the last seconds")
    policy: Policy = Field(description="The one in force for it here")
    guarantee: float | None = Field(
        description="Its cores or its equal slice, unless policy is off"
    )
    target: float | None = Field(description="What it may use now; null is no limit")
    memory_bytes: int | None = Field(
        description="Resident or swapped, with any managed memory past extra_managed_memory"
    )
    memory_limit_bytes: int | None
    memory_free_bytes: int | None = Field(description="What is left under the cap")
    memory_draining_from_bytes: int | None = Field(
        description="Its peak, while it holds memory over its cap that it was not seen to take"
    )
    memory_refusals: int = Field(description="Allocations refused since the agent started")
    idle_seconds: float | None = Field(
        None, description="For how long it has held memory here with no GPU work"
    )
    swap: SwapView | None = Field(description="Null where it takes no part in swap")
    enforcement: Literal["none", "gate", "pause"]
    output: float | None = Field(description="The gate's rate or the pause's duty, in percent")
    throttled: bool
    share_unmet: bool = Field(description="It has work, but neighbours keep it below its share")
    reason: str
    processes: list[ProcessView]


class ContainerView(BaseModel):
    runtime: Runtime
    id: str


class TenantView(BaseModel):
    id: str
    name: str
    kind: Literal["run", "container", "cgroup"]
    owner: Owner | None
    redacted: bool = Field(False, description="True for another user's, of which little is shown")
    container: ContainerView | None
    pod: PodRef | None
    cgroup: str | None
    protected: bool = Field(
        description="The root cgroup or the agent's own: watched, never touched"
    )
    suspended: bool = Field(False, description="From the start of `suspend` until it runs again")
    resume_obstacle: str | None = Field(None, description="Why it has not resumed yet")
    limits: LimitsView
    gpu_limits: dict[str, LimitsView] = Field(description="By UUID, where one GPU's limits differ")
    waits_for: Wait | None = Field(description="While it waits for memory, on any GPU")
    gpus: list[UsageView]


class BookingView(BaseModel):
    """What admission counts. Of what is free, null means no bound, or none that is known."""

    tenants: int | None
    cores: float | None
    memory_bytes: int | None


class InstanceView(InstanceName):
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    booked: BookingView
    free: BookingView
    overbooked: bool


class LeftoverView(BaseModel):
    """Memory of a process that has ended, which its forked workers keep."""

    pid: int
    name: str
    memory_bytes: int | None = Field(description="What it last held")
    worker_pids: list[int]


class GpuView(BaseModel):
    index: int
    uuid: str | None
    name: str | None
    managed: bool = Field(description="Whether its processes can be read at present")
    problems: list[str]
    utilization: int | None
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    memory_unattributed_bytes: int | None = Field(description="In use, but by no known process")
    leftovers: list[LeftoverView] = Field(description="The part of that whose cause is known")
    swap: ResidencyView | None = Field(description="Of all its tenants, if any takes part in swap")
    vitals: Vitals
    anomalies: dict[str, int] = Field(description="Counts of readings that were set aside")
    policy: Policy
    max_tenants: int | None
    equal_slices: bool
    turn_ms: float | None
    memory_overcommit: int
    max_cores: int
    admission: bool
    sources: dict[str, GpuSource] = Field(description="Where each setting that is set came from")
    booked: BookingView | None = Field(description="The sums of its tenants' limits")
    free: BookingView | None = Field(description="What can still be booked")
    overbooked: bool | None
    instances: list[InstanceView] | None = Field(
        description="Null while MIG is off. Otherwise these are booked, and the card is not"
    )


class GpuList(BaseModel):
    simulated: bool
    dry_run: bool
    problems: list[str] = Field(description="What keeps the agent from doing all of its job")
    swap_space: SwapSpaceView
    gpus: list[GpuView]
    budgets: list[BudgetView] = Field(description="A user sees only their own")


class GpuHistory(BaseModel):
    gpu: int
    time: list[float] = Field(description="Seconds since the Unix epoch, oldest first")
    utilization_percent: list[float | None]
    memory_used_bytes: list[int | None]
    power_watts: list[float | None]


class TenantHistory(BaseModel):
    id: str
    name: str
    gpu: int
    time: list[float] = Field(description="Seconds since the Unix epoch, oldest first")
    usage_percent: list[float | None]
    target_percent: list[float | None]
    memory_used_bytes: list[int | None]
    memory_limit_bytes: list[int | None]


class HistoryView(BaseModel):
    interval_seconds: float
    gpus: list[GpuHistory]
    tenants: list[TenantHistory]


class Acknowledged(BaseModel):
    files: list[str] = Field(description="Where the damaged files now are")


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    version: str
    simulated: bool
    dry_run: bool
    problems: list[str]
