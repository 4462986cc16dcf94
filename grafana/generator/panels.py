"""What each dashboard shows."""

from dataclasses import replace

from parts import Json, chart, colours, heading, query, table, timeline, total

from queries import AGENTS, GPUS, TENANTS, events, tenants_now

OFF_TARGET_POINTS = 5
PERCENT = {"unit": "percent", "decimals": 1}
BYTES = {"unit": "bytes"}
LAST_MINUTE = {"timeFrom": "1m"}
RESIDENCY = {place: f"memory_{place}_bytes" for place in ("resident", "swapped", "unmovable")}


def link_to(dashboard: str, *columns: str) -> Json:
    choice = f"var-{dashboard}=${{__value.raw:percentencode}}"
    choice += "".join(f"&var-{each}=${{__data.fields.{each}:percentencode}}" for each in columns)
    url = f"/d/gpuwarden-{dashboard}?{choice}&${{datasource:queryparam}}&${{__url_time_range}}"
    return {"links": [{"title": f"Open this {dashboard}", "url": url}]}


def shaded(base: str, *steps: tuple[float, str]) -> Json:
    if_empty = {"match": "null", "result": {"color": "transparent"}}
    return {
        "custom.cellOptions": {"type": "color-background"},
        "thresholds": colours(base, *steps),
        "mappings": [{"type": "special", "options": if_empty}],
    }


def flag(clear: tuple[str, str], raised: tuple[str, str]) -> list[Json]:
    """The text and colour for 0, and for 1."""
    states = enumerate([clear, raised])
    options = {str(value): {"text": text, "color": colour} for value, (text, colour) in states}
    return [{"type": "value", "options": options}]


def starting(words: str, colour: str) -> Json:
    return {"type": "regex", "options": {"pattern": f"{words}.*", "result": {"color": colour}}}


TENANT_LINK, NODE_LINK = link_to("tenant", "namespace"), link_to("node")

AGAINST_TARGET = chart(
    "Utilisation against target",
    "Each tenant's part of a GPU's time, with its target dashed. "
    "A tenant with little to do is below its target by choice, and one with no share has none.",
    "percent",
    TENANTS.over_time('mean("usage_percent")'),
    TENANTS.over_time('mean("target_percent")', "target"),
    size=(24, 9),
    min=0,
    max=100,
)
TENANTS_NOW = (
    table(
        "Tenants",
        "Off target is use minus target, in points. A shortfall counts only if it wanted more.",
        query(tenants_now()),
        (24, 7),
        {
            "tenant": TENANT_LINK,
            "namespace": {},
            "node": NODE_LINK,
            "gpu": {"custom.width": 60},
            "used": PERCENT,
            "target": PERCENT,
            "off target": {
                "decimals": 1,
                **shaded("red", (-OFF_TARGET_POINTS, "green"), (OFF_TARGET_POINTS, "red")),
            },
            "memory": BYTES,
            "cap": BYTES,
            "state": {"custom.width": 360, "custom.inspect": True},
            "tenant_id": {},
        },
    )
    | LAST_MINUTE
)
TENANT_MEMORY = chart(
    "Memory against cap",
    "Each tenant's peak, with its cap dashed. A brief overrun can fall between two points.",
    "bytes",
    TENANTS.over_time('max("memory_used_bytes")'),
    TENANTS.over_time('last("memory_limit_bytes")', "cap"),
    size=(12, 7),
)
TENANT_SWAP = chart(
    "Resident and swapped",
    "Of each tenant with swap. Unmovable memory is the resident part that cannot leave the card.",
    "bytes",
    TENANTS.each_over_time("mean", **RESIDENCY),
    size=(12, 7),
)
GPU_SWAP = chart(
    "Resident and swapped, by GPU",
    "Of all tenants, on cards where any has swap. A tenant without it is unmovable.",
    "bytes",
    GPUS.each_over_time("mean", **RESIDENCY),
    size=(12, 7),
)
WAKE_DELAY = chart(
    "Wake-up delay",
    "How long a call waited for swapped memory: the mean of the wake-ups in each interval.",
    "s",
    TENANTS.over_time('sum("wake_seconds") / sum("wakes")', also='"wakes" > 0'),
    size=(12, 7),
    dots=True,
)
SWAP_SPACE = chart(
    "Swap space",
    "Host memory that holds swapped pages, or is kept for them. What is allowed is dashed.",
    "bytes",
    AGENTS.over_time('max("swap_space_used_bytes")'),
    AGENTS.over_time('last("swap_space_bytes")', "allowed"),
    size=(12, 7),
)
GPU_UTILISATION = chart(
    "GPU utilisation",
    "The part of the time that any kernel ran.",
    "percent",
    GPUS.over_time('mean("utilization_percent")'),
    size=(12, 7),
    min=0,
    max=100,
)
LOWERED_CLOCKS = timeline(
    "Clocks lowered by",
    "Lower clocks slow every tenant on the card, even one that gets its whole share.",
    GPUS.each_over_time(
        "max", power="slowed_by_power", heat="slowed_by_heat", hardware="slowed_by_hardware"
    ),
    (12, 7),
    flag(("no", "green"), ("lowered", "red")),
)
EVENTS = table(
    "Events",
    "The newest 500: what happened, and why.",
    query(events('"kind", "node", "gpu", "namespace", "tenant", "message"', 500)),
    (24, 8),
    {
        "Time": {"custom.width": 180},
        "kind": {"custom.width": 170, "custom.filterable": True},
        "node": {"custom.width": 140},
        "gpu": {"custom.width": 60},
        "namespace": {"custom.width": 120},
        "tenant": {"custom.width": 200, **TENANT_LINK},
        "message": {"custom.inspect": True},
    },
    descending_by="Time",
)

ANSWERS = [
    total(
        "Tenants short of their share",
        "Tenants with work to do, whom neighbours kept below their share for half of the last "
        "minute or more. The Tenants table names them.",
        "none",
        TENANTS.sum_of_each('floor(mean("share_unmet") + 0.5)'),
        alarming=True,
    )
    | LAST_MINUTE,
    total(
        "Memory held idle",
        "Memory on the cards that belongs to tenants with no GPU work for a minute or more.",
        "bytes",
        TENANTS.sum_of_each('last("memory_idle_bytes")'),
    )
    | LAST_MINUTE,
    total(
        "Card time saved by sharing",
        "Over the time range, on the chosen GPUs: the extra card time needed to give each tenant "
        "a card of its own for as long. It is an upper bound, since idle tenants count, and one "
        "that was slowed might have finished sooner alone.",
        "s",
        GPUS.sum("saved_seconds"),
    ),
    total(
        "Tenant time slowed by sharing",
        "The price of that saving: the time in which a tenant on a shared card was held to its "
        "share, was kept below it, gave way or waited for memory. Contention between tenants "
        "that have no share is not seen.",
        "s",
        GPUS.sum("slowed_seconds"),
    ),
    AGAINST_TARGET | {"gridPos": {"w": 14, "h": 9}},
    table(
        "Who holds memory idle",
        "What each tenant has on the card, once it has done no GPU work for a minute. "
        "Memory that is swapped out does not count.",
        query(
            TENANTS.select(
                'last("memory_idle_bytes") AS "idle memory", last("idle_seconds") AS "idle for"',
                by=(*TENANTS.tags, "owner"),
                also='"processes" > 0',
            )
        ),
        (10, 9),
        {
            "tenant": TENANT_LINK,
            "owner": {},
            "idle memory": BYTES,
            "idle for": {"unit": "s"},
            "namespace": {},
            "node": NODE_LINK,
            "gpu": {"custom.width": 60},
            "tenant_id": {},
        },
        descending_by="idle memory",
    )
    | LAST_MINUTE,
    TENANTS_NOW,
]

FLEET = [
    *ANSWERS,
    heading("GPUs and agents"),
    GPU_UTILISATION,
    table(
        "Agents",
        "When each node last wrote, within the time range.",
        query(AGENTS.select('last("uptime_seconds") AS "uptime"')),
        (12, 7),
        {
            "node": NODE_LINK,
            "Time": {"displayName": "last heard", "unit": "dateTimeFromNow"},
            "uptime": {"unit": "s"},
        },
    ),
    table(
        "GPUs",
        "Over the time range. Limits are not enforced while a GPU cannot be read.",
        query(
            GPUS.select(
                'last("tenants") AS "tenants", mean("utilization_percent") AS "mean use", '
                'max("memory_used_bytes") AS "peak memory", max("temperature_celsius") AS '
                '"hottest", mean("readable") * 100 AS "readable", sum("xid_errors") AS "XIDs"',
                by=("node", "gpu", "model"),
            )
        ),
        (24, 7),
        {
            "node": NODE_LINK,
            "gpu": {"custom.width": 60},
            "model": {},
            "tenants": {},
            "mean use": PERCENT,
            "peak memory": BYTES,
            "hottest": {"unit": "celsius"},
            "readable": {**PERCENT, **shaded("red", (99, "green"))},
            "XIDs": shaded("green", (1, "red")),
        },
    ),
    heading("Swap"),
    SWAP_SPACE,
    WAKE_DELAY,
    heading("Chargeback"),
    table(
        "GPU-seconds by tenant",
        "Totals over the time range. Tenants of one name and namespace are added up, "
        "across nodes and restarts.",
        query(
            TENANTS.select(
                'sum("gpu_seconds") AS "GPU-seconds", sum("gpu_seconds") / 3600 AS "GPU-hours", '
                'sum("memory_refusals") AS "refusals", sum("memory_kills") AS "kills"',
                by=("tenant", "namespace"),
            )
        ),
        (12, 8),
        {
            "tenant": TENANT_LINK,
            "namespace": {},
            "GPU-seconds": {"decimals": 0},
            "GPU-hours": {"decimals": 2},
            "refusals": {},
            "kills": {},
        },
        descending_by="GPU-seconds",
    ),
    chart(
        "GPU-seconds over time",
        "GPU time used in each interval.",
        "none",
        replace(
            TENANTS, tags=("tenant", "namespace"), legend="$tag_tenant $tag_namespace"
        ).over_time('sum("gpu_seconds")'),
        size=(12, 8),
        bars=True,
    )
    | {"interval": "1m", "maxDataPoints": 60},
    table(
        "GPU-hours by owner",
        "Totals over the time range, of all the tenants of each person or namespace.",
        query(TENANTS.select('sum("gpu_seconds") / 3600 AS "GPU-hours"', by=("owner",))),
        (12, 8),
        {"owner": {}, "GPU-hours": {"decimals": 2}},
        descending_by="GPU-hours",
    ),
    chart(
        "Use by owner",
        "GPU-seconds used in each interval.",
        "none",
        replace(TENANTS, tags=("owner",), legend="$tag_owner").over_time('sum("gpu_seconds")'),
        size=(12, 8),
        bars=True,
    )
    | {"interval": "1m", "maxDataPoints": 60},
    heading("History"),
    EVENTS,
]

NODE = [
    *ANSWERS,
    TENANT_MEMORY,
    chart(
        "GPU memory",
        "Unattributed memory is held by no known process. The card's size is dashed.",
        "bytes",
        GPUS.each_over_time(
            "max", used="memory_used_bytes", unattributed="memory_unattributed_bytes"
        ),
        GPUS.over_time('last("memory_total_bytes")', "total"),
        size=(12, 7),
    ),
    heading("Swap"),
    TENANT_SWAP,
    GPU_SWAP,
    WAKE_DELAY,
    SWAP_SPACE,
    heading("Cards"),
    GPU_UTILISATION,
    LOWERED_CLOCKS,
    chart(
        "Power",
        "The limit in force is dashed.",
        "watt",
        GPUS.over_time('mean("power_watts")'),
        GPUS.over_time('last("power_limit_watts")', "limit"),
    ),
    chart(
        "Temperature",
        "The peak in each interval.",
        "celsius",
        GPUS.over_time('max("temperature_celsius")'),
    ),
    chart(
        "Clocks",
        "An idle card lowers its own clocks.",
        "hertz",
        GPUS.each_over_time("mean", SM="sm_clock_hertz", memory="memory_clock_hertz"),
    ),
    chart(
        "Activity",
        "How much of the card the kernels fill. Needs DCGM, or a card with GPM.",
        "percent",
        GPUS.each_over_time(
            "mean",
            SM="sm_active_percent",
            occupancy="sm_occupancy_percent",
            tensor="tensor_active_percent",
            DRAM="dram_active_percent",
        ),
    ),
    chart(
        "Transfers",
        "Needs DCGM, or a card with GPM.",
        "Bps",
        GPUS.over_time(
            'mean("pcie_tx_bytes_per_second") AS "PCIe out", '
            'mean("pcie_rx_bytes_per_second") AS "PCIe in", '
            'mean("nvlink_tx_bytes_per_second") AS "NVLink out", '
            'mean("nvlink_rx_bytes_per_second") AS "NVLink in"',
            "$col",
        ),
    ),
    chart(
        "Errors",
        "Anomalies are readings that failed or were set aside. Events has each XID's number.",
        "none",
        GPUS.each_over_time("sum", XIDs="xid_errors", anomalies="anomalies"),
        bars=True,
    ),
    heading("Agent"),
    chart(
        "Control loop",
        "Time since the slowest GPU's loop finished a tick. It ticks every 200 ms.",
        "s",
        AGENTS.over_time('max("tick_age_seconds")'),
        size=(6, 7),
    ),
    chart(
        "Agent's CPU",
        "As a part of one core.",
        "percentunit",
        # A bucket's width would not do as the divisor, since the first and last are partial.
        AGENTS.over_time('sum("cpu_seconds") / non_negative_difference(last("uptime_seconds"))'),
        size=(6, 7),
    ),
    chart(
        "Agent's memory and spool",
        "The spool holds points on disk while InfluxDB is away.",
        "bytes",
        AGENTS.each_over_time("max", resident="resident_bytes", spool="spool_bytes"),
        size=(6, 7),
    ),
    chart(
        "Agent's faults",
        "Points that InfluxDB rejected, points dropped from a full spool, and pacer restarts.",
        "none",
        AGENTS.each_over_time(
            "sum", rejected="points_rejected", dropped="points_dropped", pacer="pacer_restarts"
        ),
        size=(6, 7),
        bars=True,
    ),
    timeline(
        "Connections",
        "As the agent saw them. DCGM is blank if it is off or not installed.",
        AGENTS.each_over_time("min", InfluxDB="influxdb_up", DCGM="dcgm_connected"),
        (24, 4),
        flag(("down", "red"), ("up", "green")),
    ),
    heading("History"),
    EVENTS,
]

TENANT = [
    AGAINST_TARGET,
    total("GPU time", "Used over the time range.", "s", TENANTS.sum("gpu_seconds")),
    total(
        "Time held back",
        "Time held at the gate, or paused, to keep to the share.",
        "s",
        TENANTS.sum("throttled_seconds"),
    ),
    total(
        "Allocations refused",
        "Each was an out-of-memory error, because the cap left no room.",
        "none",
        TENANTS.sum("memory_refusals"),
        alarming=True,
    ),
    total(
        "Processes killed",
        "Signalled to end for going over the memory cap.",
        "none",
        TENANTS.sum("memory_kills"),
        alarming=True,
    ),
    heading("Was it slowed?"),
    timeline(
        "State",
        "In the words of `gpuwarden status`.",
        TENANTS.over_time('last("reason")'),
        (24, 4),
        [
            starting("within its share", "green"),
            starting("held to its share", "blue"),
            starting("share not met", "orange"),
            starting("waiting for", "purple"),
        ],
    ),
    chart(
        "Slowed by",
        "The part of the time that its own share slowed it, or that neighbours kept it below that "
        "share. If both are 0, it had all the GPU time that it asked for.",
        "percentunit",
        TENANTS.over_time(
            'mean("throttled") AS "its share", mean("share_unmet") AS "neighbours"', "$col"
        ),
        size=(12, 7),
        min=0,
        max=1,
    ),
    LOWERED_CLOCKS,
    heading("Was it swapped?"),
    TENANT_SWAP,
    WAKE_DELAY,
    heading("Was it refused or killed?"),
    TENANT_MEMORY,
    chart(
        "Refusals and kills",
        "Events, below, gives the size and the reason of each.",
        "none",
        TENANTS.each_over_time("sum", refusals="memory_refusals", kills="memory_kills"),
        size=(12, 7),
        bars=True,
    ),
    EVENTS,
    heading("Controller"),
    timeline(
        "Enforced by",
        "The gate holds launches inside the process. Pause stops it from outside, and is coarser.",
        TENANTS.each_over_time("max", gate="on_gate", pause="on_pause"),
        (8, 7),
        flag(("no", "transparent"), ("yes", "blue")),
    ),
    chart(
        "Output",
        "The trimmed target or the pause's duty. The share that it was given is dashed.",
        "percent",
        TENANTS.over_time('mean("output_percent")'),
        TENANTS.over_time('last("cores_limit_percent")', "share"),
    ),
    chart(
        "PID terms",
        "What the controller adds to its feed-forward.",
        "none",
        TENANTS.each_over_time("mean", P="pid_proportional", I="pid_integral", D="pid_derivative"),
    ),
]
