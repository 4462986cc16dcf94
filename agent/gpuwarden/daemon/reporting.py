"""Wires telemetry to a node, as the daemon wires control."""

import socket
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuwarden.config import Config
from gpuwarden.config.sections import InfluxSettings
from gpuwarden.node.events import Events
from gpuwarden.node.node import Node
from gpuwarden.telemetry import Feed
from gpuwarden.telemetry.rows import Rows, Values
from gpuwarden.telemetry.webhook import Webhook

if TYPE_CHECKING:
    from gpuwarden.telemetry.influx import InfluxOutput


def open_influx(settings: InfluxSettings, spool: Path, events: Events) -> "InfluxOutput | None":
    """Its client is slow to import, so call this before control starts."""
    if settings.url is None:
        return None
    from gpuwarden.telemetry.influx import InfluxOutput

    def on_change(problem: str | None) -> None:
        if problem:
            events.record("influxdb_problem", problem)
        else:
            events.record("influxdb_recovered", "InfluxDB takes points again")

    return InfluxOutput(settings, spool, on_change)


def _health(influx: "InfluxOutput | None") -> Values:
    if influx is None:
        return {}
    return {
        "influxdb_up": influx.stats.up,
        "points_written": influx.stats.written,
        "points_rejected": influx.stats.rejected,
        "points_dropped": influx.stats.dropped,
        "spool_bytes": influx.stats.spool_bytes,
    }


def connect(
    node: Node, feed: Feed, config: Config, influx: "InfluxOutput | None", *, simulated: bool
) -> list[Coroutine[Any, Any, None]]:
    """Returns the jobs to run."""
    services = node.services
    name = config.telemetry.node or config.kubernetes.node or socket.gethostname()
    tags = {"node": name, "simulated": "true" if simulated else None}
    ignored = config.kubernetes.ignored_xids
    rows = Rows(node, tags, lambda: _health(influx), ignored, with_reasons=influx is not None)
    jobs = [feed.run(rows.collect), services.sensors.run()]
    if config.webhook.url or config.webhook.url_file:
        webhook = Webhook(config.webhook, name, services.problems)
        services.events.follow(webhook.hear)
        jobs.append(webhook.run())
    if influx is None:
        return jobs
    feed.sink = influx.submit
    services.events.follow(lambda event: feed.write([rows.of_event(event)], event.time))
    return [*jobs, influx.run()]
