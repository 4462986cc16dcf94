"""Something that the agent did or noticed."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter
from pydantic.dataclasses import dataclass

from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import PodRef

EventKind = Literal[
    "run_started",
    "run_ended",
    "run_cancelled",
    "queued",
    "dequeued",
    "limits_changed",
    "limit_unreadable",
    "limit_ignored",
    "rule_unused",
    "setting_ignored",
    "gpu_changed",
    "overbooked",
    "memory_refused",
    "memory_full",
    "memory_draining",
    "memory_kill",
    "memory_term",
    "memory_warning",
    "swap_out",
    "swap_woke",
    "swap_refused",
    "swap_failed",
    "swap_waiting",
    "budget_refused",
    "idle_warning",
    "idle_swap",
    "idle_term",
    "suspended",
    "suspend_failed",
    "resumed",
    "resume_waiting",
    "evasion",
    "outsider",
    "no_shim",
    "gpu_problem",
    "gpu_recovered",
    "xid",
    "agent_started",
    "agent_problem",
    "agent_recovered",
    "loss_acknowledged",
    "reloaded",
    "reload_failed",
    "pacer_restarted",
    "scheduler_restarted",
    "influxdb_problem",
    "influxdb_recovered",
    "pod_placed",
    "pod_refused",
    "pod_strayed",
    "pod_waiting",
    "kubernetes_problem",
    "kubernetes_recovered",
    "mig_applied",
    "mig_failed",
]


# Thousands are kept, and a model would take a dict and a set for each.
@dataclass(frozen=True, slots=True)
class Event:
    sequence: int
    time: Annotated[float, Field(description="Seconds since the Unix epoch")]
    kind: EventKind
    message: str
    tenant: str | None = None
    tenant_id: str | None = None
    owner: Annotated[Owner | None, Field(description="Whose tenant or queued job it is about")] = (
        None
    )
    pod: PodRef | None = None
    gpu: str | None = None
    caller: Annotated[str | None, Field(description="Who asked for the change")] = None
    pid: int | None = None
    user: Annotated[str | None, Field(description="The process's owner")] = None
    program: Annotated[
        str | None, Field(description="The process's name, without its arguments")
    ] = None
    terminal_told: Annotated[
        bool | None, Field(description="Its terminal was shown the message")
    ] = None
    process_bytes: int | None = None
    tenant_bytes: int | None = None
    limit_bytes: int | None = None
    waited_seconds: Annotated[
        float | None, Field(description="How long a job was in the queue")
    ] = None

    def is_about(self, id_or_name: str) -> bool:
        in_full = self.pod.names(self.tenant) if self.pod else ()
        return id_or_name in (self.tenant, self.tenant_id, *in_full)


ADAPTER = TypeAdapter(Event)
