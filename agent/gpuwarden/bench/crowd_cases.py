"""Whether each of many small tenants gets its share of a full card."""

import time
from collections.abc import Iterator

from gpuwarden.bench import sharing_verdicts
from gpuwarden.bench.rig import Rig
from gpuwarden.bench.share_cases import SETTLE_SECONDS
from gpuwarden.bench.verdicts import Row
from gpuwarden.bench.workers import dismiss, program, seconds_left

START_TIMEOUT = 45


def crowd(rig: Rig, count: int = 20, share: int = 5) -> Iterator[Row]:
    command = program("spin_load")
    plain, tenants = rig.spawn("crowd-plain", command, None), []
    try:
        for number in range(count):
            tenants.append(rig.spawn(f"crowd-{number}", command, ["--cores", str(share)]))
        deadline = time.monotonic() + START_TIMEOUT
        for worker in (plain, *tenants):
            worker.expect("started", seconds_left(deadline))
        alone = plain.rate(rig.observe("spin alone", plain.go() + 0.3, 1))
        plain.halt()
        began = max(tenant.go() for tenant in tenants)
        window = rig.observe("crowd", began + SETTLE_SECONDS, rig.options.seconds)
        works = [100 * tenant.rate(window) / alone for tenant in tenants]
        rig.windows[-1]["works"] = works
        yield sharing_verdicts.crowd(share, works)
    finally:
        dismiss([plain, *tenants])
