"""The routes of `run` and its queue."""

from pydantic import BaseModel, Field

from gpuwarden.api.messages import JsonLimits
from gpuwarden.api.route import Call, Route
from gpuwarden.model.validation import Name
from gpuwarden.node.views import TenantView


class RunRequest(JsonLimits):
    name: Name | None = None
    command: Name = Field(description="Names the tenant if it is given no name")


class RunStarted(BaseModel):
    tenant: TenantView
    environment: dict[str, str] = Field(description="Points the command at a simulated driver")


async def start_run(call: Call) -> RunStarted:
    """Make a tenant of the calling process and all that it goes on to start."""
    run: RunRequest = call.body
    tenant = await call.runs.start_run(call.caller, run.name, run.command, run)
    return RunStarted(tenant=call.node.view(tenant), environment=dict(call.simulation or {}))


ROUTES = (Route("POST", "/v1/runs", start_run, RunStarted, body=RunRequest, access="own"),)
