"""One step's view of the node: what everyone holds, and the most that each could have."""

import math

from gpuwarden.control.swap import accounts, orders
from gpuwarden.control.swap.holdings import Budget, Holding, could_leave, holding_of
from gpuwarden.control.swap.state import PROVEN_WITHIN, State
from gpuwarden.model.swap import HOST, SWAP_SPACE, Part, PartKey, Scene, Seat

# A shim fails an allocation that is past `attainable` well within this. What still waits then is
# several allocations, of which some may fit.
REFUSED_WITHIN = 1.0
# A slot may be read while its process is between two of its words.
TORN_FOR = 0.5


class Books:
    def __init__(self, state: State, scene: Scene) -> None:
        self.scene, self.followed = scene, orders.follow(state, scene)
        self.of: dict[str, dict[int, Holding]] = {
            name: {g: holding_of((name, g), state, scene, self.followed) for g in party.claims}
            for name, party in scene.parties.items()
        }
        self.on: dict[int, dict[str, Holding]] = {
            gpu: {name: held[gpu] for name, held in self.of.items() if gpu in held}
            for gpu in scene.capacity
        }
        left = {key[0] for key in self.followed.met}
        self.accounts = {
            name: accounts.updated(
                state.accounts.get(name),
                party,
                self.of[name].values(),
                scene,
                has_left=name in left,
            )
            for name, party in scene.parties.items()
        }
        self.host = {name: self._host_of(name) for name in scene.parties}
        self._filled = {
            name: min(sum(h.swapped for h in held.values()), self.host[name])
            for name, held in self.of.items()
        }
        self._pools = self._pools_once_touched()
        self.attainable: dict[Seat, int] = {}
        self.vacant: dict[int, int] = {}
        self.short_pool: dict[Seat, str] = {}
        self.lately: dict[Seat, tuple[int, float]] = {}
        for gpu in scene.capacity:
            self._find_attainable(gpu)
            self._wait_out_dips(gpu, state)

    def part(self, key: PartKey) -> Part:
        return self.of[key[0]][key[1]].claim.parts[key[2]]

    def budget(self, waker: str | None = None) -> Budget:
        """A waker's own pages are about to be free, or a full swap_space would hold it for good."""
        used = sum(self.host.values()) - self._filled.get(waker or "", 0)
        return Budget({**self._pools, SWAP_SPACE: self.scene.swap_space - used})

    def need(self, name: str) -> dict[int, int]:
        """The room that it waits for, on every card at once."""
        party, need = self.scene.parties[name], {}
        waking = accounts.is_waking(party)
        is_returning = waking and any(held.swapped for held in self.of[name].values())
        is_overdue = self.scene.now - self.accounts[name].waiting_since > REFUSED_WITHIN
        for gpu, held in self.of[name].items():
            size, attainable = held.resident + held.swapped * waking, self.attainable[name, gpu]
            may_fit = is_overdue or held.resident + held.swapped + held.wanted <= attainable
            # A waker's room may not be free yet, and an allocation cannot take it block by block.
            if may_fit and not is_returning:
                most = min(attainable, held.claim.cap or attainable)
                size = max(size, min(size + held.wanted, most))
            if (size := max(size, held.claim.restore_to)) > held.resident:
                need[gpu] = size
        return need

    def _host_of(self, name: str) -> int:
        parts = (part for held in self.of[name].values() for part in held.claim.parts.values())
        return min(sum(part.host for part in parts), self.accounts[name].host_bound)

    def _pools_once_touched(self) -> dict[str, int]:
        """A slot counts host pages once they are mapped, and a pool once they are touched."""
        pools = dict(self.scene.pools)
        for key, order in self.followed.standing.items():
            part = self.part(key)
            for pool in (HOST, *part.pools) if not part.leaving else ():
                pools[pool] = pools.get(pool, 0) - max(
                    min(part.host, order.most) - order.touched, 0
                )
        return pools

    def _reach(self, gpu: int, name: str | None) -> tuple[int, str | None]:
        others = [held for other, held in self.on[gpu].items() if other != name]
        budget = self.budget(name)
        # Pages that hold nothing are given back on demand, so they all count as free, once.
        spare = sum(self.host.values()) - sum(self._filled.values())
        own_spare = sum(
            max(self.part(key).host - self.part(key).swapped, 0)
            for held in others
            for key, size in held.movable.items()
            if size
        )
        budget.free[SWAP_SPACE] += max(spare - own_spare, 0)
        staying = sum(held.floor for held in others) - could_leave(others, budget)
        return self.scene.capacity[gpu] - staying, budget.short

    def _find_attainable(self, gpu: int) -> None:
        vacant, is_short = self._reach(gpu, None)
        capacity, gathering = self.scene.capacity[gpu], self.scene.gathering
        self.vacant[gpu] = capacity if gathering else max(vacant, 1)
        for name, held in self.on[gpu].items():
            if is_short:
                reach, pool = self._reach(gpu, name)
                if pool:
                    self.short_pool[name, gpu] = pool
            else:
                reach = vacant + held.floor - could_leave([held], self._ample(held))
            if reach < held.request:  # Overbooked requests go to whoever comes first.
                unused = sum(h.floor - h.resident for o, h in self.on[gpu].items() if o != name)
                reach = min(reach + unused, held.request)
            self.attainable[name, gpu] = capacity if gathering else max(reach, held.resident, 1)

    def _wait_out_dips(self, gpu: int, state: State) -> None:
        """An allocation that could lately be had waits, until its room has stayed away for a time.

        What a neighbour has freed, moved or died with seems unmovable while NVML still shows it.
        """
        swappers = {name: held for name, held in self.on[gpu].items() if held.claim.swap}
        if not swappers:
            return
        is_unsettled = any(held.unclaimed for held in swappers.values()) or any(
            key[1] == gpu for key in self.followed.standing
        )
        now, patience = self.scene.now, PROVEN_WITHIN if is_unsettled else TORN_FOR
        # What a failed order counted on is no dip. The rest of what is missing may still be one.
        lost = sum(state.lowest[key] for key in self.followed.failed if key[1] == gpu)
        for name, held in self.on[gpu].items():
            reach = self.attainable[name, gpu]
            best, since = state.lately.get((name, gpu), (reach, math.inf))
            best, since = best - lost, min(since, now)
            if reach >= best or now - since > patience:
                best, since = reach, math.inf
            self.lately[name, gpu] = best, since
            if (
                held.wanted
                and reach < (total := held.resident + held.swapped + held.wanted) <= best
            ):
                self.attainable[name, gpu] = total

    def _ample(self, held: Holding) -> Budget:
        return Budget(dict.fromkeys((SWAP_SPACE, *self.scene.pools), held.resident))
