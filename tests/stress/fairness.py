"""How evenly two people share a card when jobs are paused. It needs root: `make fairness`."""

import sys
import time
from itertools import pairwise

from rig import Rig
from share.people import ANN, BEN, start
from waiting import at_once

SETTLE, WINDOW, WINDOWS, MOST_ERROR = 8, 4, 20, 3
# The budget, whether each one's jobs have the shim, and what each person is due.
CASES = {
    "five-paused": ("", [False] * 5, [True], 50),
    "one-paused": ("", [True] * 5, [False], 50),
    "capped": ("cores = 30", [False] * 5, [False], 30),
}


def measure(name: str) -> bool:
    budget, anns, bens, due = CASES[name]
    jobs = [(ANN, shim) for shim in anns] + [(BEN, shim) for shim in bens]
    with Rig() as rig:
        rig.start_agent(config=f"[users]\n{budget}")
        started = at_once(lambda n: start(rig, jobs[n][0], n, shim=jobs[n][1]), range(len(jobs)))
        time.sleep(SETTLE)
        readings = []
        for _ in range(WINDOWS + 1):
            work = [counter.seconds() for _, counter in started]
            readings.append((time.monotonic(), sum(work[: len(anns)]), sum(work[len(anns) :])))
            time.sleep(WINDOW * (len(readings) <= WINDOWS))
    errors = []
    for column, person in enumerate(("ann", "ben"), 1):
        spans = [(readings[0], readings[-1]), *pairwise(readings)]
        mean, *windows = (100 * (b[column] - a[column]) / (b[0] - a[0]) for a, b in spans)
        print(f"{name}: {person} {mean:.1f}, in windows", *(f"{each:.0f}" for each in windows))
        errors.append(abs(mean - due))
    return max(errors) < MOST_ERROR


if __name__ == "__main__":
    met = [measure(name) for name in sys.argv[1:] or CASES]
    sys.exit(not all(met))
