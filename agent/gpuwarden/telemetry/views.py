"""The API's view of recent usage."""

from collections.abc import Mapping

from gpuwarden.node.views import GpuHistory, HistoryView, TenantHistory
from gpuwarden.telemetry.feed import Feed
from gpuwarden.telemetry.metrics import GPU

MOST_HISTORY_POINTS = 30_000  # about 50 ms of the loop that also runs control


def _full_names(tags: Mapping[str, str | None]) -> list[str]:
    if not (namespace := tags.get("namespace")):
        return []
    return [f"{namespace}/{tags['tenant']}", f"{namespace}/{tags['pod']}/{tags['container']}"]


def history_view(feed: Feed, points: int, tenant: str | None) -> HistoryView:
    gpus, tenants = [], []
    points = min(points, MOST_HISTORY_POINTS // max(len(feed.history.series), 1) or 1)
    for series in feed.history.series.values():
        tags = series.tags
        if series.measurement is GPU:
            gpus.append(GpuHistory.model_validate({"gpu": tags["gpu"], **series.last(points)}))
        elif tenant in (None, tags["tenant"], tags["tenant_id"], *_full_names(tags)):
            who = {"id": tags["tenant_id"], "name": tags["tenant"], "gpu": tags["gpu"]}
            tenants.append(TenantHistory.model_validate({**who, **series.last(points)}))
    return HistoryView(interval_seconds=feed.interval, gpus=gpus, tenants=tenants)
