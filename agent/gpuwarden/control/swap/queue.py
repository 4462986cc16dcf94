"""Serves those who wait for room, in order, and chooses what leaves for them.

A tenant gets all that it needs on every card, or nothing, and nobody is moved for it until enough
can be. So no two hold part of what the other waits for.
"""

import math
from collections.abc import Mapping

from gpuwarden.control.swap import accounts, turns
from gpuwarden.control.swap.books import Books
from gpuwarden.control.swap.holdings import Budget, on_its_way, still_to_leave
from gpuwarden.control.swap.state import GRANT_PATIENCE, Grant, State
from gpuwarden.model.entitlement import Group
from gpuwarden.model.record import replace
from gpuwarden.model.swap import Obstacle, Order, PartKey, Seat, Wait, resident_of

Need = Mapping[int, int]


class Queue:
    def __init__(self, state: State, books: Books) -> None:
        self._books, self._now, self._accounts = books, books.scene.now, books.accounts
        self.orders = dict(books.followed.standing)
        self.waits: dict[str, Wait] = {}
        self.contended: set[int] = set()
        self.lacks_pages = False
        # What each may hold at this moment, and what it is to be left with.
        self.held: dict[Seat, int] = {}
        self.due: dict[Seat, int] = {}
        for name, holdings in books.of.items():
            grant = self._accounts[name].grant
            for gpu, holding in holdings.items():
                self.held[name, gpu] = max(state.room.get((name, gpu), 0), holding.resident)
                self.due[name, gpu] = max(holding.resident, grant.room.get(gpu, 0) if grant else 0)
        self._promised: dict[Seat, int] = {}  # to those for whom neighbours are leaving
        self._needs = {name: need for name in books.of if (need := books.need(name))}
        self._in_turn = self._find_turns()
        self._served_at: dict[tuple[int, Group | None], float] = {}  # each person, on each card
        for name in books.of if self._needs else ():
            self._note_served(name)
        self._blocked: list[str] = []  # who waits for a turn to end

    def serve(self) -> None:
        parties = self._books.scene.parties
        for name in parties:
            if parties[name].suspended or parties[name].parked:
                self._park(name)
        for name in sorted(self._needs, key=self._place):
            need = self._needs[name]
            if parties[name].suspended:
                self.waits[name] = Wait.RESUME
            elif all(size <= self.due[name, gpu] for gpu, size in need.items()):
                self._accounts[name] = replace(self._accounts[name], waiting_since=self._now)
            elif wait := self._serve(name, need):
                self.waits[name] = wait
                if wait is not Wait.ROOM:
                    self.contended |= need.keys()
        self._widen_orders()

    def free(self, gpu: int, name: str | None = None, size: int = 0) -> int:
        """What is free now beside what that tenant may hold."""
        return self._beside(gpu, name, size, self.held)

    def _beside(self, gpu: int, name: str | None, size: int, taken: Mapping[Seat, int]) -> int:
        on_card = self._books.on[gpu]
        is_guaranteed = name in on_card and size <= on_card[name].request
        return self._books.scene.capacity[gpu] - sum(
            max(
                taken[other, gpu],
                self._promised.get((other, gpu), 0),
                0 if is_guaranteed else holding.request,
            )
            for other, holding in on_card.items()
            if other != name
        )

    def _is_heeded(self, name: str) -> bool:
        return self._now >= self._accounts[name].unheeded_until

    def _place(self, name: str) -> tuple[bool, bool, tuple[float, float], str]:
        place = min(
            turns.place(
                holding.claim.entitlement,
                self._accounts[name].waiting_since,
                self._served_at.get((gpu, holding.claim.entitlement.group), -math.inf),
            )
            for gpu, holding in self._books.of[name].items()
        )
        return not self._is_heeded(name), name not in self._in_turn, place, name

    def _note_served(self, name: str) -> None:
        if name in self._in_turn:
            self._accounts[name] = replace(self._accounts[name], served_at=self._now)
        for gpu, holding in self._books.of[name].items():
            if group := holding.claim.entitlement.group:
                before = self._served_at.get((gpu, group), -math.inf)
                self._served_at[gpu, group] = max(before, self._accounts[name].served_at)

    def _find_turns(self) -> set[str]:
        ends: dict[str, float] = {}
        for gpu, on_card in self._books.on.items() if self._needs else ():
            rivals = {
                name: self._accounts[name].left_with
                for name in on_card
                if name in self._needs or not self._accounts[name].is_idle(self._now)
            }
            move = turns.largest_move(on_card, rivals, self._books.scene.capacity[gpu])
            contenders = {n: on_card[n].claim.entitlement for n in rivals if on_card[n].size}
            lengths = turns.lengths(contenders, move / self._books.followed.speed)
            for name, length in lengths.items():
                ends[name] = max(
                    ends.get(name, -math.inf), self._accounts[name].turn_began + length
                )
        return {name for name, end in ends.items() if self._now < end and self._is_heeded(name)}

    def _serve(self, name: str, need: Need) -> Wait | None:
        if self._books.scene.gathering:
            return Wait.NEIGHBOURS
        if any(size > self._books.attainable[name, gpu] for gpu, size in need.items()):
            return Wait.ROOM
        if name not in self._in_turn and any(self._would_delay(name, o) for o in self._blocked):
            return Wait.TURN
        victims = self._choose(name, need, heeds_turns=True)
        if victims is None or (victims and not self._is_heeded(name)):
            if self._is_heeded(name) and self._choose(name, need, heeds_turns=False) is not None:
                self._blocked.append(name)
            return Wait.TURN
        for key, size in victims.items():
            self._order(key, size)
        if victims:
            self._accounts[name] = replace(self._accounts[name], has_evicted=True)
        is_leaving = any(key[0] == name for key in self.orders)
        if not is_leaving and all(size <= self._usable(name, g, size) for g, size in need.items()):
            self._grant(name, need)
            return None
        self._promised |= {(name, gpu): size for gpu, size in need.items()}
        return Wait.NEIGHBOURS

    def _usable(self, name: str, gpu: int, size: int) -> int:
        """A waker takes each block as it comes free, so both ways move at once."""
        free = self.free(gpu, name, size)
        if accounts.is_waking(self._books.scene.parties[name]):
            going = ((key, order) for key, order in self.orders.items() if key[1] == gpu)
            free += sum(on_its_way(self._books.part(key), order) for key, order in going)
        return free

    def _would_delay(self, name: str, earlier: str) -> bool:
        """Whether the earlier one would then have another turn to wait for."""
        books, since = self._books, self._accounts[earlier].waiting_since
        for gpu in self._needs[name].keys() & self._needs[earlier].keys():
            own = books.on[gpu][name]
            ahead = self._needs[name][gpu] - own.resident - own.swapped + own.size
            ahead += sum(
                holding.size
                for other, holding in books.on[gpu].items()
                if other not in (name, earlier) and self._accounts[other].turn_began > since
            )
            is_guaranteed = self._needs[name][gpu] <= own.request
            spare = books.attainable[earlier, gpu] - self._needs[earlier][gpu]
            if ahead > spare and not is_guaranteed:
                return True
        return False

    def _may_take_from(self, other: str, name: str, *, heeds_turns: bool) -> bool:
        if other == name or not heeds_turns:
            return other != name
        if self._accounts[other].grant or any(seat[0] == other for seat in self._promised):
            return False
        # One that cannot go on without room has no use for its turn.
        is_behind = other in self._needs and self._place(other) > self._place(name)
        is_guaranteed = all(
            size <= self._books.of[name][gpu].request for gpu, size in self._needs[name].items()
        )
        return other not in self._in_turn or is_behind or is_guaranteed

    def _budget(self, waker: str | None) -> Budget:
        budget = self._books.budget(waker)
        for key, order in self.orders.items():
            part = self._books.part(key)
            budget.take(part, max(order.most - part.swapped, 0))
        return budget

    def _unordered(self, key: PartKey) -> int:
        """The most that a process could be asked for, beyond any order that stands."""
        holding, promised = self._books.of[key[0]][key[1]], 0
        size = min(holding.movable.get(key, 0), holding.surplus)
        for other in holding.movable.keys() & self.orders.keys():
            order, part = self.orders[other], self._books.part(other)
            promised += still_to_leave(part, order)
            if other == key:
                size -= max(order.least - part.swapped, 0)
            else:
                promised += max(order.most - max(order.least, part.swapped), 0)
        return max(min(size, holding.above_request - promised), 0)

    def _choose(self, name: str, need: Need, *, heeds_turns: bool) -> dict[PartKey, int] | None:
        """What must leave, beyond what is leaving. None if that is more than can."""
        books, budget, chosen = self._books, self._budget(name), {}
        for gpu, size in need.items():
            after = {(other, gpu): self.due[other, gpu] for other in books.on[gpu]}
            for key, order in self.orders.items():
                if key[1] == gpu:
                    after[key[:2]] -= still_to_leave(books.part(key), order)
            short = size - self._beside(gpu, name, size, after)
            on_card = books.on[gpu] if short > 0 else {}
            others = {o: each.claim.entitlement for o, each in on_card.items() if each.movable}
            longest_idle = sorted(others, key=lambda o: (self._last_use(o), o))
            for other in sorted(turns.leaving_order(others, longest_idle), key=self._is_coarse):
                if not self._may_take_from(other, name, heeds_turns=heeds_turns):
                    continue
                holding = books.on[gpu][other]
                left = max(after[other, gpu] - holding.request, 0)
                for key in sorted(holding.movable, key=lambda k: -self._unordered(k)):
                    amount = min(short, left, self._unordered(key))
                    if taken := self._take(budget, key, amount):
                        chosen[key], short, left = taken, short - taken, left - taken
            if short > 0:
                self.lacks_pages |= budget.short is not None
                return None
        return chosen

    def _take(self, budget: Budget, key: PartKey, size: int) -> int:
        order = self.orders.get(key)
        paid = min(order.most - order.least, size) if order else 0
        return paid + budget.take(self._books.part(key), size - paid, order.most if order else 0)

    def _is_coarse(self, name: str) -> bool:
        stuck = self._books.followed.stuck.items()
        return any(key[0] == name and why is Obstacle.TOO_COARSE for key, (why, _) in stuck)

    def _last_use(self, name: str) -> float:
        """One that has memory out already loses least by giving more."""
        is_out = name in self._needs and any(h.swapped for h in self._books.of[name].values())
        return -math.inf if is_out else self._accounts[name].used_at

    def _order(self, key: PartKey, size: int) -> None:
        part, now, account = self._books.part(key), self._now, self._accounts[key[0]]
        swapped, room = part.swapped, self.held[key[:2]]
        order = self.orders.get(key) or Order(
            swapped, swapped, now, swapped, min(resident_of(part), room), now, part.host, room=room
        )
        least = order.least + size
        self.orders[key] = replace(order, least=least, most=max(order.most, least))
        left_idle = account.is_idle(now) and key[0] not in self._needs
        self._accounts[key[0]] = replace(account, turn_began=-math.inf, left_idle=left_idle)
        self._in_turn.discard(key[0])

    def _park(self, name: str) -> None:
        for holding in self._books.of[name].values():
            for key in holding.movable:
                if size := self._take(self._budget(None), key, self._unordered(key)):
                    self._order(key, size)

    def _widen_orders(self) -> None:
        """Blocks seldom add up to `least`, so it may go past that as far as there is room."""
        standing = self._books.followed.standing
        waker = next((seat[0] for seat in self._promised), None)
        for key, order in list(self.orders.items()):
            if key not in standing or standing[key].least != order.least:
                more = self._take(self._budget(waker), key, self._unordered(key))
                self.orders[key] = replace(order, most=max(order.most, order.least + more))

    def _grant(self, name: str, need: Need) -> None:
        account, holdings = self._accounts[name], self._books.of[name].values()
        for gpu, size in need.items():
            self.due[name, gpu] = max(self.due[name, gpu], size)
            self.held[name, gpu] = max(self.held[name, gpu], size)
        if not self._is_heeded(name):
            return
        swapped = sum(holding.swapped for holding in holdings)
        until = self._now + GRANT_PATIENCE + 2 * swapped / self._books.followed.speed
        grant = account.grant or Grant({}, until, sum(holding.resident for holding in holdings))
        if swapped and account.left_at > account.returned_at:
            seconds = 2 * min(swapped, self._books.host[name]) / self._books.followed.speed
            account = replace(account, returned_at=self._now, returns_until=self._now + seconds)
        begins = name not in self._in_turn and bool(swapped or account.has_evicted)
        self._accounts[name] = replace(
            account,
            grant=replace(grant, room={gpu: self.due[name, gpu] for gpu in self._books.of[name]}),
            turn_began=self._now if begins else account.turn_began,
            used_at=self._now,
            waiting_since=self._now,
            has_evicted=False,
        )
