"""The routes of `run` and its queue."""

from typing import Annotated

from pydantic import BaseModel, Field, StrictBool

from gpuwarden.api.messages import JsonLimits
from gpuwarden.api.route import Call, Route
from gpuwarden.enforce.contract import MAX_GPUS
from gpuwarden.model.limits import Limits
from gpuwarden.model.validation import NOT_BOOLEAN, Name
from gpuwarden.node.queue import cancelling
from gpuwarden.node.queue.entries import JobView
from gpuwarden.node.queue.runs import Request, Waiting
from gpuwarden.node.views import TenantView


class RunRequest(JsonLimits):
    name: Name | None = None
    command: Name = Field(description="Names the tenant if it is given no name")
    gpus: Annotated[int, Field(ge=1, le=MAX_GPUS), NOT_BOOLEAN] | None = Field(
        None, description="Pick this many cards that fit, and book them"
    )
    wait: StrictBool = Field(False, description="Queue until they fit. It implies one card.")
    queued_as: Name | None = Field(None, description="The id that an earlier answer gave")


class RunStarted(BaseModel):
    tenant: TenantView | None = Field(
        None, description="Null while it waits, or if it joins another user's"
    )
    environment: dict[str, str] = Field(
        {}, description="Names the picked cards, and points the command at a simulated driver"
    )
    joined: str | None = Field(None, description="Why it stays in the tenant that it was in")
    queued: JobView | None = None
    retry_seconds: float | None = Field(None, description="When to send the request again")


class Queue(BaseModel):
    jobs: list[JobView]


class Cancelled(BaseModel):
    id: str


async def start_run(call: Call) -> RunStarted:
    """Make a tenant of the calling process and all that it goes on to start, or queue it."""
    run: RunRequest = call.body
    gpus = run.gpus or int(run.wait)
    request = Request(run.name, run.command, Limits(**run.given()), gpus, run.wait, run.queued_as)
    outcome = await call.runs.start_run(call.caller, request)
    if isinstance(outcome, Waiting):
        return RunStarted(queued=outcome.job, retry_seconds=outcome.retry_seconds)
    may_see = not outcome.joined or call.caller.may_see(outcome.tenant.owner)
    return RunStarted(
        tenant=call.node.view(outcome.tenant) if may_see else None,
        environment={**(call.simulation or {}), **outcome.environment},
        joined=outcome.joined,
    )


async def end_run(call: Call) -> Cancelled:
    """Send SIGTERM to a run, which passes it on to its command."""
    return Cancelled(id=cancelling.end_run(call.node, call.caller, call.path["tenant"]))


async def list_queue(call: Call) -> Queue:
    """The jobs that wait for cards, in order."""
    return Queue(jobs=call.runs.waiting(call.caller))


async def cancel_job(call: Call) -> Cancelled:
    """Take a waiting job out of the queue."""
    return Cancelled(id=await call.runs.cancel(call.caller, call.path["tenant"]))


ROUTES = (
    Route("POST", "/v1/runs", start_run, RunStarted, body=RunRequest, access="own"),
    Route("DELETE", "/v1/runs/{tenant}", end_run, Cancelled, access="own"),
    Route("GET", "/v1/queue", list_queue, Queue, access="own"),
    Route("DELETE", "/v1/queue/{tenant}", cancel_job, Cancelled, access="own"),
)
