"""How several tenants divide a card, and whether the agent reports what they got."""

from prometheus_client.parser import text_string_to_metric_families

from gpuwarden.bench.harness.processes import sleep_until
from gpuwarden.bench.results.series import Window
from measuring import derived, targets
from measuring.rig import SETTLE_SECONDS, tenant

PAIR = {"train": 30, "deep": 60}
ACTIVITY = (
    "sm_active_percent", "sm_occupancy_percent", "tensor_active_percent", "dram_active_percent",
    "pcie_tx_bytes_per_second", "pcie_rx_bytes_per_second",
)  # fmt: skip
VITALS = ("nvlink_tx_bytes_per_second", "power_watts", "temperature_celsius", "sm_clock_hertz")


def deploy_two(rig):
    for load in PAIR:
        rig.rate_alone(load)
    deployment = rig.deploy("gate", *(tenant(load, share) for load, share in PAIR.items()))
    return deployment, dict(zip(PAIR, deployment.workers, strict=True))


def test_pair(rig, check, seconds):
    deployment, workers = deploy_two(rig)
    window = rig.measure(deployment, SETTLE_SECONDS, seconds())[1]
    works = {f"{load}'s work": rig.work(worker, load, window) for load, worker in workers.items()}
    check(works | rig.samples.over(window), targets.pair(PAIR))


def test_crowd(rig, check, seconds):
    rig.rate_alone("steady")
    crowd = rig.deploy("gate", *[tenant("steady", 5)] * 20)
    window = rig.measure(crowd, SETTLE_SECONDS, seconds())[1]
    works = [rig.work(worker, "steady", window) for worker in crowd.workers]
    check({"least work": min(works), "most work": max(works), "sum": sum(works)}, targets.crowd(5))


def scrape(rig):
    """By series and tenant."""
    return {
        (sample.name.removeprefix("gpuwarden_"), sample.labels.get("tenant")): sample.value
        for family in text_string_to_metric_families(rig.agent.client.text("/metrics"))
        for sample in family.samples
        if sample.labels.get("gpu") in (None, str(rig.card.index))
    }


def test_telemetry(rig, check, seconds):
    workers = deploy_two(rig)[1]
    began, scrapes = max(worker.go() for worker in workers.values()) + SETTLE_SECONDS + 1, []
    for second in range(int(seconds(30)) + 1):
        sleep_until(began + second)
        scrapes.append(scrape(rig))

    def mean(series, name=None):
        return derived.mean([each.get((series, name)) for each in scrapes])

    def growth(series, name=None):
        return scrapes[-1][series, name] - scrapes[0][series, name]

    figures = {series: mean(f"gpu_{series}") for series in (*ACTIVITY, *VITALS)}
    figures["every activity above 0"] = all(figures[series] for series in ACTIVITY)
    wanted = targets.all_true("every activity above 0")
    for load, worker in workers.items():
        work = figures[f"{load}'s work"] = rig.work(worker, load, Window(began, began + second))
        # By the agent's own clock, since a scrape shows the last second's figures.
        busy = growth("tenant_gpu_seconds_total", worker.name) / growth("agent_uptime_seconds")
        usage = mean("tenant_usage_percent", worker.name)
        for series, value in {"usage_percent": usage, "gpu_seconds": 100 * busy}.items():
            figures[f"{load}'s {series} less work"] = None if value is None else value - work
            wanted[f"{load}'s {series} less work"] = targets.REPORTED
    check(figures, wanted)
