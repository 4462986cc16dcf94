"""InfluxQL that the dashboards share."""

from dataclasses import dataclass

from parts import Json, query

OPTIONAL_TAGS = ("owner", "namespace")


def _matches(tag: str) -> str:
    """Only as a regex does Grafana escape all of a name's quotes, slashes and backslashes."""
    return f'"{tag}" =~ /^${{{tag}:regex}}$/'


def _is_all(tag: str) -> str:
    """InfluxDB 3 matches nothing against a tag that no point has had, not even All's `.*`."""
    return f"'${{{tag}:percentencode}}' = '.%2A'"


def chosen(*tags: str) -> str:
    return " AND ".join(
        f"({_matches(tag)} OR {_is_all(tag)})" if tag in OPTIONAL_TAGS else _matches(tag)
        for tag in tags
    )


def chosen_or_absent(*tags: str) -> str:
    """An event has no tag for a GPU or tenant when it concerns them all."""
    return " AND ".join(f"({_matches(tag)} OR \"{tag}\" = '' OR {_is_all(tag)})" for tag in tags)


@dataclass(frozen=True)
class Subject:
    measurement: str
    variables: tuple[str, ...]
    tags: tuple[str, ...]
    legend: str

    def select(self, fields: str, by: tuple[str, ...] | None = None, also: str = "") -> str:
        groups = ", ".join(f'"{tag}"' for tag in (self.tags if by is None else by))
        where = " AND ".join(filter(None, ["$timeFilter", chosen(*self.variables), also]))
        statement = f'SELECT {fields} FROM "{self.measurement}" WHERE {where}'
        return f"{statement} GROUP BY {groups}" if groups else statement

    def over_time(self, fields: str, label: str = "", also: str = "") -> Json:
        statement = f"{self.select(fields, also=also)}, time($__interval) fill(null)"
        return query(statement, f"{self.legend} {label}".strip())

    def each_over_time(self, function: str, **fields: str) -> Json:
        """Several fields, each under its keyword in the legend."""
        listed = (f'{function}("{field}") AS "{label}"' for label, field in fields.items())
        return self.over_time(", ".join(listed), "$col")

    def sum_of_each(self, value: str) -> Json:
        """Works out `value` for each subject, and adds those up."""
        each = self.select(f'{value} AS "each"')
        return query(f'SELECT sum("each") FROM ({each}) WHERE $timeFilter', "total")

    def sum(self, field: str) -> Json:
        return query(self.select(f'sum("{field}")', by=()), field)


# Without the id, a restarted job would be averaged with the zeros that follow its last run.
TENANTS = Subject(
    "gpuwarden_tenant",
    ("node", "gpu", "owner", "namespace", "tenant"),
    ("tenant", "namespace", "node", "gpu", "tenant_id"),
    "$tag_tenant ($tag_node GPU $tag_gpu) $tag_namespace",
)
GPUS = Subject("gpuwarden_gpu", ("node", "gpu"), ("node", "gpu"), "$tag_node GPU $tag_gpu")
AGENTS = Subject("gpuwarden_agent", ("node",), ("node",), "$tag_node")


def events(columns: str, newest: int, *kinds: str) -> str:
    about = chosen_or_absent("gpu", "owner", "namespace", "tenant")
    where = f"$timeFilter AND {chosen('node')} AND {about}"
    if kinds:
        where += f' AND "kind" =~ /^({"|".join(kinds)})$/'
    return (
        f'SELECT {columns} FROM "gpuwarden_event" WHERE {where} ORDER BY time DESC LIMIT {newest}'
    )


def tenants_now() -> str:
    points = TENANTS.select(
        '"usage_percent", "target_percent", "memory_used_bytes", "memory_limit_bytes", "reason", '
        '"usage_percent" - "target_percent" AS "gap", "throttled" | "share_unmet" AS "wanting"',
        also='"processes" > 0',
    )
    # InfluxQL has no conditional. This is the mean gap, except that a shortfall is multiplied
    # by 0 unless the tenant wanted more for nine tenths of the time.
    off_target = (
        '(mean("gap") + abs(mean("gap"))) / 2'
        ' + (mean("gap") - abs(mean("gap"))) / 2 * floor(mean("wanting") + 0.1)'
    )
    return (
        'SELECT mean("usage_percent") AS "used", mean("target_percent") AS "target", '
        f'{off_target} AS "off target", last("memory_used_bytes") AS "memory", '
        'last("memory_limit_bytes") AS "cap", last("reason") AS "state" '
        f"FROM ({points}) WHERE $timeFilter "
        'GROUP BY "tenant", "namespace", "node", "gpu", "tenant_id"'
    )


def tag_values(tag: str, measurements: str, where: str = "") -> str:
    """Without a time, InfluxDB 3 would list only those of the last day."""
    where = " AND ".join(filter(None, ["$timeFilter", where]))
    return f'SHOW TAG VALUES FROM {measurements} WITH KEY = "{tag}" WHERE {where}'
