"""Whether weights divide a card in proportion, and what the dividing costs."""

from collections.abc import Iterator

from gpuwarden.bench import sharing_verdicts
from gpuwarden.bench.rig import BASELINE_SECONDS, SECOND_TRAIN, Rig, Role
from gpuwarden.bench.share_cases import SETTLE_SECONDS
from gpuwarden.bench.verdicts import Row
from gpuwarden.bench.workers import Worker

# The lighter tenant completes 7 steps a second, and the ratio has to be right to 5 %.
LEAST_SECONDS = 7


def weighted(rig: Rig) -> Iterator[Row]:
    rig.rate_alone("train")  # Before there are terms on the card.
    light, heavy = rig.worker(Role("train", "gate")), rig.worker(SECOND_TRAIN)
    rig.set_terms(light, weight=1)
    rig.set_terms(heavy, weight=2)
    seconds = max(rig.options.seconds, LEAST_SECONDS)
    yield sharing_verdicts.weights(*together(rig, "weights", light, heavy, SETTLE_SECONDS, seconds))


def unmanaged(rig: Rig) -> Iterator[Row]:
    """The second has the shim but no terms, which spares starting another plain worker."""
    first, second = rig.worker(Role("train", "plain")), rig.worker(SECOND_TRAIN)
    subject = "two train, unmanaged"
    works = together(rig, subject, first, second, 0.5, BASELINE_SECONDS)
    yield sharing_verdicts.two_tenants(subject, *works)


def together(
    rig: Rig, label: str, first: Worker, second: Worker, settle: float, seconds: float
) -> tuple[float, float]:
    alone = rig.rate_alone("train")
    first.go()
    window = rig.observe(label, second.go() + settle, seconds)
    return 100 * first.rate(window) / alone, 100 * second.rate(window) / alone
