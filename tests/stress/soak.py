"""Churn and faults on a simulated node, until something breaks or time is up: `make soak`."""

import argparse
import math
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from gpuwarden.node.events import MOST_EVENTS
from rig import Rig
from servers import InfluxDb
from stress import swap_tenants
from stress.checks import Checks, Patience
from stress.churn import KINDS, Churn, rules
from stress.footprint import footprint
from stress.host import small_disk
from stress.people import BUDGETS, People
from stress.swap_churn import SwapChurn
from stress.troubles import Troubles
from stress.upsets import Upsets
from stress.webhook import Receiver
from waiting import eventually

STEP_SECONDS, LONG_RUN = 0.2, 120
# As parts of the run: the agent's last life begins, and its size is first taken.
LAST_LIFE, BASELINE = 0.375, 0.6
# A run of 30 minutes or more watches the agent's size for at least its last 20.
FULL_RUN, WATCHED, READINGS = 1800, 1200, 4
CONFIG = """
[gpus]
max_cores = 300
[telemetry]
history_seconds = 60
[influxdb]
url = "{url}"
timeout_seconds = 2
"""


class Soak:
    def __init__(self, rig: Rig, influx: InfluxDb, seed: int, roomy: Path) -> None:
        self._rig, self._influx, self._rng = rig, influx, random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.checks = Checks(rig, Patience())
        self._churn = churn = Churn(rig, self.checks, self._rng, self.counts)
        self.swap = SwapChurn(rig, self.checks, seed, roomy)
        self._upsets = upsets = Upsets(rig, influx, self.checks, self._rng, self.counts)
        troubles = Troubles(rig, upsets, self.checks, self._rng, self.counts)
        self._people = people = People(rig, self.checks, self._rng, self.counts)
        self.receiver = Receiver(self.counts)
        self._flood = troubles.flood_api
        self._troubles = [
            troubles.fill_disk,
            troubles.take_descriptors,
            troubles.flood_api,
            troubles.block_log,
        ]
        # These end the agent's life.
        self._ends = {
            self._change_and_kill: 2,
            self._overrun_unseen: 0.5,
            troubles.damage_state: 0.4,
        }
        # These end the life of one of its children.
        self._replacements = {
            upsets.kill_pacer: 0.5,
            upsets.kill_scheduler: 0.5,
            upsets.hang_scheduler: 0.4,
            upsets.hang_agent_and_scheduler: 0.2,
        }
        upsets.config = CONFIG.format(url=influx.url) + rules(rig) + swap_tenants.rules(rig)
        upsets.config += BUDGETS + self.receiver.config
        self._weights: dict[Callable[[], None], float] = {
            churn.arrive: 25,
            churn.leave: 12,
            churn.change_limits: 30,
            churn.drop_limits: 4,
            churn.squeeze: 4,
            churn.change_gpu: 6,
            self.checks.limits_kept: 8,
            people.submit: 3,
            people.help_themselves: 15,
            people.read_usage: 2,
            self.receiver.change_mood: 0.7,
            upsets.upset_nvml: 1.5,
            upsets.upset_influx: 0.7,
            upsets.hang_agent: 0.4,
        } | dict.fromkeys(self._troubles, 0.2)

    def run(self, seconds: float) -> None:
        began, checks, upsets = time.monotonic(), self.checks, self._upsets
        upsets.start_agent()
        self._churn.settle_residents()
        self._churn.settle_witnesses()
        self._one_of_each()
        if seconds < LONG_RUN:  # Swapping is most of a short run's cost.
            self.swap.wind_down()
        baseline = BASELINE * seconds
        if seconds >= FULL_RUN:
            baseline = min(baseline, seconds - WATCHED - 10)
        faults = self._weights | self._replacements | self._ends
        self._stir(began + baseline * LAST_LIFE / BASELINE, faults)
        last_life = time.monotonic()
        if seconds >= LONG_RUN:
            self._fill_bounded_stores()
        self._stir(began + baseline, self._weights | self._replacements)
        readings = READINGS if seconds >= LONG_RUN else 1
        # A full run allows nothing for warming up.
        born = -math.inf if seconds >= FULL_RUN else last_life
        first, last = self._watch_size(born, began + seconds - 5, readings)
        self._people.expect_everything(is_long=seconds >= FULL_RUN)
        checks.limits_kept()
        checks.shares_in_force()
        self._expect_points()
        if not self.counts["webhook: posts taken"]:
            checks.fail("no telemetry", "webhook", "no event came")
        print(f"the agent's last life: {time.monotonic() - last_life:.0f} s")
        for key in first:
            print(f"{key}: {first[key]:.1f}, then {last[key]:.1f}")
        checks.upset()
        if code := self._rig.stop_agent():
            checks.fail("crash", "agent", f"it exited with {code}")
        checks.all_run_again()
        checks.all_progress()

    def _watch_size(self, born: float, until: float, readings: int) -> tuple[dict, dict]:
        """One pacer and one scheduler live throughout, or a leak in them could not show."""
        sizes, began = [], time.monotonic()
        for number in range(readings + 1):
            if number:
                due = max(began + (until - began) * number / readings, time.monotonic() + 2)
                self._stir(due, self._weights | {self._troubles[0]: 0})
            size, now = self._size_at_rest(), time.monotonic()
            sizes.append((now - born, size))
            print(
                f"at {(now - began) / 60:4.1f} min of the watch, the agent has "
                f"{footprint(self._rig.agent.pid)['memory']:.1f} MiB at rest, "
                f"and {size['memory']:.1f} with its pacer and scheduler",
                flush=True,
            )
        first, last = sizes[0][1], sizes[-1][1]
        for age, size in sizes:
            self.checks.no_growth(size, last, age)
        return first, last

    def _one_of_each(self) -> None:
        """So that even the shortest run meets every class of fault."""
        for kind in KINDS:
            self._churn.arrive(kind)
        eventually(lambda: self._rig.use(self.checks.tenants[1].name, 1).get("throttled"))
        self._people.begin()
        self._churn.change_gpu()
        self._upsets.upset_influx()
        eventually(self._is_overrunner_judged, 20)
        for trouble in (*self._troubles, self.swap.begin, *self._replacements, *self._ends):
            trouble()
            self._upsets.mend()
            self.checks.watch()
        self._upsets.upset_nvml("errors")
        self._upsets.upset_nvml("hangs")
        self._churn.leave()

    def _is_overrunner_judged(self) -> bool:
        self._churn.let_overrun()
        self.checks.watch()
        return bool(self.checks.right_kills or self.checks.faults)

    def _change_and_kill(self) -> None:
        """A change that was acknowledged before it was stored would be lost here."""
        self._churn.change_limits()
        self._upsets.kill_agent()

    def _overrun_unseen(self) -> None:
        self._upsets.kill_agent(meanwhile=self._churn.overrun_unseen)

    def _stir(self, until: float, weights: dict) -> None:
        while time.monotonic() < until:
            self._rng.choices(list(weights), list(weights.values()))[0]()
            time.sleep(STEP_SECONDS)
            self._upsets.mend()
            self.checks.watch()
            self._churn.tidy()
            self._churn.let_overrun()
            self._people.tend()

    def _fill_bounded_stores(self) -> None:
        """Events, reports and connections are bounded, but look like a leak until full."""
        for number in range(MOST_EVENTS):
            self._churn.patch(self.checks.tenants[0], {"weight": MOST_EVENTS - number})
            if number % 100 == 0:
                self._upsets.mend()
                self.checks.watch()
        self.counts["limit changes"] -= MOST_EVENTS
        self._upsets.mend(everything=True)  # The disk may be full.
        self._people.fill_usage()
        self._flood()  # Last, or the events would settle in the room that it leaves.

    def _size_at_rest(self) -> dict[str, float]:
        """With only the residents, so that like is compared with like."""
        self._upsets.mend(everything=True)
        self._churn.clear_visitors()
        self._people.clear()
        self.receiver.recover()  # A post that is left waiting holds a descriptor and a thread.
        with self.swap.at_rest() as swappers:
            self._await_only(swappers | {tenant.name for tenant in self.checks.tenants})
            return self.checks.size()

    def _await_only(self, wanted: set[str]) -> None:
        deadline = time.monotonic() + 10
        while True:
            listed = {t["name"] for t in self._rig.tenants()}
            if listed == wanted and self._rig.pacer_pid() and self._rig.scheduler_pid():
                break
            if time.monotonic() > deadline:
                self.checks.fail("growth", "tenants", f"{sorted(listed ^ wanted)} differ")
                break
            time.sleep(0.1)

    def _expect_points(self) -> None:
        """Or the outages would have tested nothing."""
        query = "SELECT count(uptime_seconds) FROM gpuwarden_agent WHERE time > now() - 5s"
        try:
            eventually(lambda: self._influx.query(query), 60)
        except AssertionError:
            self.checks.fail("no telemetry", "InfluxDB", "no points since it came back")


def soak(seconds: float, seed: int, roomy: Path) -> Soak:
    """`roomy` is a folder off the agent's disk."""
    rig = Rig()
    (rig.directory / "agent.log").symlink_to(roomy / "agent.log")
    try:
        with InfluxDb(roomy / "influx") as influx:
            run = Soak(rig, influx, seed, roomy)
            try:
                run.run(seconds)
            except Exception as error:
                run.checks.fail("crash", "agent or soak", f"{error!r}; agent: {rig.agent.poll()}")
                traceback.print_exc()
            finally:
                run.swap.join()
                if influx.process:
                    influx.process.kill()  # It may be stopped.
        run.checks.logs_clean()
        if run.checks.faults:
            kept = Path(tempfile.mkdtemp(prefix="gpuwarden-soak-", dir=roomy.parent))
            for log in rig.directory.glob("*.log"):
                shutil.copy(log, kept)
            print(f"the logs are in {kept}")
        return run
    finally:
        rig.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=FULL_RUN)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the rig is closed
    print(f"Simulated soak: {options.seconds:g} s, seed {options.seed}", flush=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as roomy, small_disk():
        run = soak(options.seconds, options.seed, Path(roomy))
    checks = run.checks
    for what, count in sorted((run.counts + run.swap.counts).items()):
        print(f"{count:6} {what}")
    print(f"{checks.right_kills:6} overrunners ended by the agent")
    print(f"longest time without a launch: {checks.longest_idle:.1f} s")
    print(f"longest wait on the swap card: {run.swap.tenants.longest_wait:.1f} s")
    print(f"slowest resume after the agent or scheduler went: {checks.slowest_resume:.2f} s")
    print(f"FAILED: {len(checks.faults)} faults" if checks.faults else "passed")
    return bool(checks.faults)


if __name__ == "__main__":
    sys.exit(main())
