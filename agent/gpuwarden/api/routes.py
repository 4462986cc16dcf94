"""The table of routes, from which both the server and the OpenAPI document are made."""

import sys
from itertools import chain

from gpuwarden import __version__
from gpuwarden.api import messages, run_routes, usage_routes
from gpuwarden.api.route import Call, Route
from gpuwarden.errors import BadInputError
from gpuwarden.node import others, privacy, views
from gpuwarden.node.budget_views import budget_views
from gpuwarden.node.cap_reduction import BelowUse
from gpuwarden.node.card import Card
from gpuwarden.node.report import gpu_view
from gpuwarden.node.rule_watch import RulesView
from gpuwarden.node.suspend.views import Resumed, Suspended
from gpuwarden.node.swap.views import swap_space_view
from gpuwarden.telemetry import history_view


async def health(call: Call) -> views.Health:
    """Whether the agent is up, and whatever keeps it from doing all of its job."""
    problems = privacy.problems_for(call.caller, call.node.services.problems.listed())
    problems += (f"GPU {c.index}: {text}" for c in call.node.cards for text in c.reading.problems)
    links = call.node.services.problems.listed("kubernetes_problem")
    problems += privacy.problems_for(call.caller, [f"Kubernetes: {text}" for text in links])
    return views.Health(
        status="degraded" if problems else "ok",
        version=__version__,
        simulated=call.simulation is not None,
        dry_run=call.node.services.dry_run,
        problems=problems,
    )


def _gpu(call: Call, card: Card) -> views.GpuView:
    return privacy.gpu_for(call.caller, gpu_view(card, call.node.services))


async def list_gpus(call: Call) -> views.GpuList:
    """The node's GPUs, how each is shared, and what is free."""
    return views.GpuList(
        simulated=call.simulation is not None,
        dry_run=call.node.services.dry_run,
        problems=privacy.problems_for(call.caller, call.node.services.problems.listed()),
        swap_space=swap_space_view(call.node.broker.node_view()),
        gpus=[_gpu(call, card) for card in call.node.cards],
        budgets=[
            view
            for view in budget_views(call.node.cards, call.node.services, call.caller.owner)
            if call.caller.may_see(view.owner)
        ],
    )


async def get_gpu(call: Call) -> views.GpuView:
    """One GPU, by index or UUID."""
    return _gpu(call, call.node.find_card(call.path["gpu"])[0])


async def change_gpu(call: Call) -> views.GpuView:
    """Override how a GPU is shared. The change is on disk before the answer."""
    return _gpu(call, await call.changes.override_gpu(call.caller, call.path["gpu"], call.body))


async def list_tenants(call: Call) -> str:
    """Every tenant, with its limits and usage. A user sees little of others'."""
    tenants, may_see = call.node.services.registry.tenants.values(), call.caller.may_see
    in_full = sorted((t for t in tenants if may_see(t.owner)), key=lambda t: (t.name, t.id))
    # By id, since even their order would tell of their names.
    rest = sorted((t for t in tenants if not may_see(t.owner)), key=lambda t: t.id)
    redacted = (others.seen_by_others(call.node.view(t)) for t in rest if privacy.ps_shows_others())
    # Each view is dropped once it is written. Hundreds at once would set the collector off.
    in_part = (view.model_dump_json() for view in redacted if view)
    texts = chain(map(call.node.view_as_json, in_full), in_part)
    return f'{{"tenants":[{",".join(texts)}]}}'


async def get_tenant(call: Call) -> views.TenantView:
    """One tenant."""
    registry = call.node.services.registry
    return call.node.view(privacy.find_tenant(call.caller, registry, call.path["tenant"]))


def _below_use(force: bool, drain: bool) -> BelowUse:
    if force and drain:
        raise BadInputError(
            "force kills for what a tenant holds and drain never does; give only one of them"
        )
    return "force" if force else "drain" if drain else "refuse"


async def change_limits(call: Call) -> views.TenantView:
    """Override a tenant's limits. The change is on disk before the answer."""
    patch: messages.LimitsPatch = call.body
    gpu = None if patch.gpu is None else str(patch.gpu)
    below_use = _below_use(patch.force or call.query.force, patch.drain or call.query.drain)
    return call.node.view(
        await call.changes.override(call.caller, call.path["tenant"], patch, gpu, below_use)
    )


async def drop_limits(call: Call) -> views.TenantView:
    """Drop a tenant's override, so that its own limits apply again."""
    query: messages.DeleteQuery = call.query
    below_use = _below_use(query.force, query.drain)
    return call.node.view(
        await call.changes.drop_override(call.caller, call.path["tenant"], query.gpu, below_use)
    )


async def suspend(call: Call) -> Suspended:
    """Stop a tenant's GPU work, and move its memory to the host. A failure is undone."""
    return await call.node.suspender.suspend(call.caller, call.path["tenant"])


async def resume(call: Call) -> Resumed:
    """Let a suspended tenant run again. If it must wait for room, the answer says so."""
    return await call.node.suspender.resume(call.caller, call.path["tenant"])


async def list_events(call: Call) -> views.EventList:
    """Recent kills, limit changes and problems, oldest first."""
    query: messages.EventsQuery = call.query
    events = call.node.services.events.after(query.after)
    events = [event for event in events if privacy.may_read(call.caller, event)]
    if query.tenant is not None:
        events = [event for event in events if event.is_about(query.tenant)]
    return views.EventList(events=events[-query.last :] if query.last else events)


async def list_rules(call: Call) -> RulesView:
    """The config's rules that have set no limit."""
    return await call.node.rule_watch.view()


async def reload(call: Call) -> messages.Reloaded:
    """Read the config again. If it is refused, the one in force is kept."""
    query: messages.ReloadQuery = call.query
    return messages.Reloaded(
        need_restart=call.reloader.reload(call.caller, "force" if query.force else "drain")
    )


async def acknowledge(call: Call) -> views.Acknowledged:
    """Accept the loss of the stored files that were found damaged."""
    return views.Acknowledged(files=list(map(str, call.changes.acknowledge_losses(call.caller))))


async def history(call: Call) -> views.HistoryView:
    """Recent usage of each GPU and tenant, for charts."""
    query: messages.HistoryQuery = call.query
    view = history_view(call.feed, query.points or sys.maxsize, query.tenant)
    owners = {tenant.id: tenant.owner for tenant in call.node.services.registry.tenants.values()}
    view.tenants = [each for each in view.tenants if call.caller.may_see(owners.get(each.id))]
    return view


_LIMITS = "/v1/tenants/{tenant}/limits"
ROUTES = (
    Route("GET", "/healthz", health, views.Health, access="own"),
    Route("GET", "/v1/gpus", list_gpus, views.GpuList, access="own"),
    Route("GET", "/v1/gpus/{gpu}", get_gpu, views.GpuView, access="own"),
    Route("PATCH", "/v1/gpus/{gpu}", change_gpu, views.GpuView, body=messages.GpuPatch),
    Route("GET", "/v1/tenants", list_tenants, others.TenantList, access="own"),
    Route("GET", "/v1/tenants/{tenant}", get_tenant, views.TenantView, access="own"),
    Route(
        "PATCH",
        _LIMITS,
        change_limits,
        views.TenantView,
        messages.PatchQuery,
        messages.LimitsPatch,
        access="own",
    ),
    Route("DELETE", _LIMITS, drop_limits, views.TenantView, messages.DeleteQuery, access="own"),
    Route("POST", "/v1/tenants/{tenant}/suspend", suspend, Suspended, access="own"),
    Route("POST", "/v1/tenants/{tenant}/resume", resume, Resumed, access="own"),
    *run_routes.ROUTES,
    *usage_routes.ROUTES,
    Route("GET", "/v1/events", list_events, views.EventList, messages.EventsQuery, access="own"),
    Route("GET", "/v1/rules", list_rules, RulesView),
    Route("POST", "/v1/reload", reload, messages.Reloaded, messages.ReloadQuery),
    Route("POST", "/v1/acknowledge", acknowledge, views.Acknowledged),
    Route("GET", "/v1/history", history, views.HistoryView, messages.HistoryQuery, access="own"),
)
