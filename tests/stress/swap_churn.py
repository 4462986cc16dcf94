"""What happens on a soak's swap card. It has a thread, so that it goes on through every upset."""

import math
import random
import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from rig import Rig
from stress.checks import Checks
from stress.churn import SWAP_GPU
from stress.swap_tenants import SWAP_KINDS, SwapTenant, SwapTenants
from stress.swap_worker import ROUTES

LOOK_SECONDS, DEED_SECONDS, OVERTIME = 0.05, 3.0, 20.0
# Three neighbours may each have a turn of 20 s, and one that was stopped goes unheeded for 10 s.
PATIENCE = 75.0
# One that has waited this long is left alone, or its end would hide a wait that has none.
WAITING = 8.0
# With one tenant without swap and one request, at most 38 MiB cannot move, and a tenant needs 16.
MOST_SWAPPERS = 4
SHORT_STOP, LONG_STOP = 1.5, 9.0  # A tenant is passed over after 6 s.
BUSY, IDLE = 0.0, 4.0  # the longest rest between rounds


class SwapChurn:
    def __init__(self, rig: Rig, checks: Checks, seed: int, folder: Path) -> None:
        self._checks, self._rng = checks, random.Random(seed)
        self.tenants = SwapTenants(rig, checks, folder, PATIENCE)
        self.counts: Counter[str] = Counter()
        self._residents: list[SwapTenant] = []
        self._moves: dict[SwapTenant, str | None] = {}
        # What awaits the next move in each direction.
        self._in_mid_move = {"in": self._stop, "out": self._kill}
        self._due = 0.0
        self._turn, self._ends_at = threading.Lock(), math.inf
        self._thread = threading.Thread(target=self._run, daemon=True)

    def begin(self) -> None:
        """The residents stay throughout. They alone do not fit the card."""
        for kind, routes, rest in (
            ("swap", ["plain"], IDLE / 2),
            ("share", ["pool", "virtual"], IDLE / 2),
            ("request", ["virtual"], IDLE / 2),
        ):
            self._residents.append(self._start(kind, routes, rest))
        self._start("low", ["pool"], BUSY)
        self._thread.start()

    def wind_down(self) -> None:
        """The thread then sees each resident through a last round, and ends them."""
        self._ends_at = min(self._ends_at, time.monotonic())

    def join(self) -> None:
        self.wind_down()
        if self._thread.is_alive():
            self._thread.join()

    @contextmanager
    def at_rest(self):
        """Gives the residents' names. Nobody else is there, and nobody is stopped."""
        if self._ends_at < math.inf:
            self.join()
        with self._turn:
            self._clear()
            yield {tenant.name for tenant in self.tenants.all}

    def _run(self) -> None:
        try:
            while not self._is_done():
                time.sleep(LOOK_SECONDS)
                with self._turn:
                    self._look()
            self._finish()
        except Exception:
            self._checks.fail("crash", "the swap card's thread", traceback.format_exc())

    def _is_done(self) -> bool:
        """A short run goes on a little, if need be, until it has seen memory move."""
        now = time.monotonic()
        return now > self._ends_at + OVERTIME or (now > self._ends_at and self._has_swapped())

    def _has_swapped(self) -> bool:
        return bool(self.counts["swap: moves out"] and self.counts["swap: moves in"])

    def _finish(self) -> None:
        self._clear()
        self.tenants.all_check_again()
        for tenant in self._residents:
            self.tenants.kill(tenant)
        self.counts["swap: rounds that checked every byte"] = self.tenants.rounds
        self.counts["swap: refusals beside a fault"] = self.tenants.excused_refusals
        if not self._has_swapped():
            self._checks.fail("no swaps", "the swap card", "memory did not both leave and return")

    def _look(self) -> None:
        tenants, now, rng = self.tenants, time.monotonic(), self._rng
        tenants.watch()
        before, self._moves = self._moves, {tenant: tenant.move() for tenant in tenants.all}
        for tenant, move in self._moves.items():
            if 0 < tenant.stopped_until < now:
                tenants.resume(tenant)
            elif move and not tenant.stopped_until:
                self.counts[f"swap: moves {move}"] += move != before.get(tenant)
                if (deed := self._in_mid_move.get(move)) and deed(tenant, move):
                    del self._in_mid_move[move]
        if now > self._due:
            self._due = now + rng.uniform(0, 2 * DEED_SECONDS)
            self._come_or_go()
            if rng.random() < 0.6:
                self._in_mid_move[rng.choice(("in", "out"))] = rng.choice((self._stop, self._kill))

    def _come_or_go(self) -> None:
        rng, kinds = self._rng, [tenant.kind for tenant in self.tenants.all]
        if len(kinds) - kinds.count("plain") < MOST_SWAPPERS:
            kind = rng.choice(sorted(SWAP_KINDS.keys() - {"request"}))
            routes = rng.choices(sorted(ROUTES), k=rng.choice((1, 1, 2)))
            self._start(kind, routes, rng.choice((BUSY, IDLE)))
        elif "plain" not in kinds:
            self._start("plain", ["plain"], IDLE)
        elif rng.random() < 0.4 and self._may_go(tenant := rng.choice(self.tenants.all)):
            self.tenants.kill(tenant)

    def _start(self, kind: str, routes: list[str], rest: float) -> SwapTenant:
        self.counts[f"swap: tenants {'without' if kind == 'plain' else 'with'} it"] += 1
        return self.tenants.start(kind, routes, rest, self._rng.randrange(1 << 32), SWAP_GPU)

    def _may_go(self, tenant: SwapTenant) -> bool:
        return tenant not in self._residents and all(w.waited() < WAITING for w in tenant.workers)

    def _kill(self, tenant: SwapTenant, move: str) -> bool:
        if tenant in self._residents:
            return False
        self.tenants.kill(tenant, self._rng.choice((None, None, 1)))
        self.counts[f"swap: tenants killed on the way {move}"] += 1
        return True

    def _stop(self, tenant: SwapTenant, move: str) -> bool:
        """One at a time, so that short stops cannot add up to a long one."""
        if any(each.stopped_until for each in self.tenants.all):
            return False
        is_long = self._rng.random() < 0.1
        self.tenants.stop(tenant, LONG_STOP if is_long else SHORT_STOP, is_passed_over=is_long)
        self.counts[f"swap: tenants stopped on the way {move}"] += 1
        return True

    def _clear(self) -> None:
        for tenant in list(self.tenants.all):
            if tenant not in self._residents:
                self.tenants.kill(tenant)
            elif tenant.stopped_until:
                self.tenants.resume(tenant)
