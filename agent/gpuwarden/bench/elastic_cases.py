"""Whether an idle tenant's time is lent, and how soon it gets it back."""

import math
import time
from collections.abc import Iterator

from gpuwarden.bench import series, sharing_verdicts
from gpuwarden.bench.processes import sleep_until, wait_until
from gpuwarden.bench.rig import SECOND_TRAIN, Rig, Role
from gpuwarden.bench.series import Window
from gpuwarden.bench.share_cases import alternate
from gpuwarden.bench.sharing_verdicts import GUARANTEE_POINTS, WHOLE_CARD, Waking
from gpuwarden.bench.verdicts import Row
from gpuwarden.bench.workers import Worker

BORROWER_SHARE, NEIGHBOUR_SHARE = 30, 70
TICK_SECONDS = 0.2
AWAKE_SECONDS = 1.8
# Longer than the agent remembers activity, so that each waking takes it by surprise.
IDLE_SECONDS = 2.2
LONGEST_RETURN_SECONDS = 5
# In a shorter sliding window, the neighbour's turns alone would swing its work by over 3 points.
# Graph has more room, since a share of the card's time is a larger share of its work.
SLIDING_SECONDS = {"train": 0.6, "graph": 0.3}
# Five steps of train, which takes no turns once it has the card.
BORROWER_SLIDING_SECONDS = 0.25
BORROWING_SECONDS = 0.5


def set_up(rig: Rig, neighbour: Role) -> tuple[Worker, Worker]:
    workers = rig.worker(Role("train", "gate")), rig.worker(neighbour)
    rig.set_card_policy("elastic")
    for worker, share in zip(workers, (BORROWER_SHARE, NEIGHBOUR_SHARE), strict=True):
        rig.limit(worker, share)
    return workers


def borrows(rig: Rig) -> Iterator[Row]:
    plain = rig.worker(Role("train", "plain"))
    borrower, _ = set_up(rig, SECOND_TRAIN)
    time.sleep(IDLE_SECONDS)  # The neighbour may have worked in the case before.
    subject = f"train at {BORROWER_SHARE} beside an idle train at {NEIGHBOUR_SHARE}"
    usage, figures = alternate(rig, plain, borrower, rounds=2, seconds=1.6)
    yield sharing_verdicts.borrower(subject, usage, figures)


def wakes(rig: Rig, role: Role, trials: int) -> Iterator[Row]:
    for load in ("train", role.load):
        rig.rate_alone(load)
    borrower, neighbour = set_up(rig, role)
    await_return(rig, borrower, since=borrower.go())
    results = []
    for trial in range(trials):
        # The tick's own phase is not known, but these are spread evenly over it.
        sleep_until((math.ceil(time.monotonic() / TICK_SECONDS) + trial / trials) * TICK_SECONDS)
        results.append(wake_once(rig, borrower, neighbour, role.load))
        rig.windows[-1]["trial"] = results[-1]._asdict()
    subject = f"{role.load} at {NEIGHBOUR_SHARE} wakes beside train at {BORROWER_SHARE}"
    yield sharing_verdicts.waking(subject, NEIGHBOUR_SHARE, results)


def wake_once(rig: Rig, borrower: Worker, neighbour: Worker, load: str) -> Waking:
    alone, train_alone = rig.rate_alone(load), rig.rate_alone("train")
    woke = neighbour.go()
    awake = rig.observe(f"{neighbour.name} wakes", woke, AWAKE_SECONDS)
    neighbour.rate(awake)  # Waits for the step that closes it.
    neighbour.halt()
    idle = await_return(rig, borrower, since=neighbour.stamps[-1][0])
    guarantee = alone * (NEIGHBOUR_SHARE - GUARANTEE_POINTS) / 100
    guaranteed = series.reaches_after(neighbour.stamps, awake, guarantee, SLIDING_SECONDS[load])
    whole_card = train_alone * WHOLE_CARD / 100
    returned = series.holds_after(borrower.stamps, idle, whole_card, BORROWER_SLIDING_SECONDS)
    return Waking(
        borrower_before=100 * borrower.rate(Window(woke - BORROWING_SECONDS, woke)) / train_alone,
        work=100 * neighbour.rate(Window(woke + 0.5, woke + 1.5)) / alone,
        guaranteed_ms=guaranteed and 1000 * guaranteed,
        returned_ms=returned and 1000 * returned,
    )


def await_return(rig: Rig, borrower: Worker, since: float) -> Window:
    """Wait until the borrower has the card, or plainly will not get it. Return the time waited."""
    whole_card = rig.rate_alone("train") * WHOLE_CARD / 100

    def has_the_card() -> bool:
        borrower.read()
        latest = borrower.stamps[-1][0] if borrower.stamps else since
        lately = Window(latest - BORROWING_SECONDS, latest)
        return series.work_rate(borrower.stamps, lately) >= whole_card

    sleep_until(since + IDLE_SECONDS)
    wait_until(has_the_card, LONGEST_RETURN_SECONDS - IDLE_SECONDS, interval=0.05)
    waited = Window(since, time.monotonic())
    borrower.rate(waited)  # Waits for the step that closes it.
    return waited
