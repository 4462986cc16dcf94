"""The cards, the budgets and each job's needs, in the terms that the queue's decision takes."""

from collections import Counter, defaultdict
from math import inf

from gpuwarden.control.queue import Amount, Person, Place
from gpuwarden.model.booking import Booking, wants_whole
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Run, Tenant
from gpuwarden.node.node import Node
from gpuwarden.node.occupancy import held_by, unless_negligible
from gpuwarden.node.queue.entries import Entry
from gpuwarden.node.shared_card import SharedCard
from gpuwarden.text import MIB, mebibytes

ANY_NUMBER = 4096  # of tenants, on a card with no max_tenants


def is_parked(node: Node, tenant_id: str, card: SharedCard) -> bool:
    """Suspended, or swapped out as far as it can be and not asking to come back."""
    if node.suspender.is_suspended(tenant_id):
        return True
    swap = node.broker.tenant_view(tenant_id, card.index)
    if swap is None or not swap.swapped or swap.waits_for:
        return False
    return not unless_negligible(swap.resident - swap.unmovable, card.memory_total)


class Survey:
    """Of one moment."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._sharing, self._registry = node.services.sharing, node.services.registry
        cards = sorted(self._sharing.cards.values(), key=lambda card: card.index)
        self.cards = {place.key: place for card in cards for place in card.places}
        self.unnamed = len(node.cards) - len(cards)  # NVML has yet to say what they are.
        self._parked: dict[str, Amount] = {}
        # By owner and place: what each tenant takes, and the memory in that which is not booked.
        self._taken: dict[str, dict[str, list[Booking]]] = defaultdict(lambda: defaultdict(list))
        self._unbooked: Counter[tuple[str, str]] = Counter()
        self._needs: dict[tuple[str, str, bool], dict[str, Amount]] = {}
        self.places = {key: self._place(card) for key, card in self.cards.items()}

    def _place(self, card: SharedCard) -> Place:
        room, resident, parked = self._sharing.room(card), 0, []
        asleep, awake = set[str](), set[str]()  # by whose place each takes
        for tenant in self._sharing.counted(card):
            booking = self._sharing.booking(card, tenant)
            given = self._sharing.given(card, tenant, booking)
            held = held_by(card.holders.get(tenant.id, ()), afresh=True)
            limits = self._registry.limits(tenant.id, card.uuid)
            owner = tenant.owner if self._registry.budget(tenant.owner) else None
            is_asleep = is_parked(self._node, tenant.id, card)
            (asleep if is_asleep else awake).add(owner.key if owner else tenant.id)
            if is_asleep:
                # Only its context is left, which does not keep a job from having the whole card.
                context = booking.memory if limits.swap and not limits.memory_request else 0
                parked.append(Booking(1, 0, context if booking.memory else held))
            elif booking.swappable:
                run = tenant.run
                if run and run.picked and not run.limits.swap:  # It was promised room for its cap.
                    held = max(held, limits.memory_cap(card.memory_total) or 0)
                resident += max(held - given.memory, 0)
            if tenant.owner:
                taken = Booking(1, given.cores, max(given.memory, held))
                self._taken[tenant.owner.key][card.key].append(taken)
                self._unbooked[tenant.owner.key, card.key] += taken.memory - given.memory
        away = Booking.total(parked)
        self._parked[card.key] = Amount(len(asleep - awake), 0, away.memory, away.memory)
        tenants, memory = room.capacity("tenants") or ANY_NUMBER, room.capacity("memory") or 0
        free = room.free("memory") or 0
        reading = self._node.cards[card.index].reading
        return Place(
            card.uuid,
            Amount(tenants, room.settings.max_cores, memory, memory),
            Amount(
                max(tenants - room.booked.tenants, 0),
                room.free("cores") or 0,
                free,
                max(free - resident, 0),
            ),
            is_sick=reading.processes is None or bool(reading.problems) or not memory,
        )

    def person(self, owner: Owner, used: float) -> Person:
        taken = {key: Booking.total(each) for key, each in self._taken[owner.key].items()}
        holds = {
            key: Amount(t.tenants, t.cores, t.memory - self._unbooked[owner.key, key], t.memory)
            for key, t in taken.items()
        }
        budget, left = self._registry.budget(owner), {}
        if budget is None:
            return Person(used, holds=holds)
        holds = {key: amount._replace(tenants=1) for key, amount in holds.items()}
        for key, total in taken.items():
            whole = self.cards[key].memory_total
            cap = (budget.memory and budget.memory.on_card(whole)) or inf
            cores = budget.cores if budget.cores and budget.cores < 100 else inf
            if equal_slice := self._sharing.settings(self.cards[key].uuid).equal_slice:
                cores = min(cores, equal_slice * 100)
            memory = inf if whole and cap >= whole else max(cap - total.memory, 0)
            left[key] = Amount(inf, max(cores - total.cores, 0), memory, memory)
        cards = frozenset(self.cards[key].uuid for key in taken)
        most = inf if budget.max_gpus is None else budget.max_gpus
        return Person(used, most, cards, left, holds)

    def needs(self, entry: Entry) -> dict[str, Amount]:
        """On each place that could ever take it."""
        kind = entry.owner.key, repr(entry.limits.given()), entry.gpus > 1
        if kind not in self._needs:  # A sweep's jobs are all alike.
            self._needs[kind] = {
                key: need
                for key, card in self.cards.items()
                if not (card.instance and entry.gpus > 1)  # A process gets one MIG instance.
                and (need := self._need(entry.owner, entry.limits, card))
            }
        among = entry.among
        return {
            key: need
            for key, need in self._needs[kind].items()
            if among is None or key in among or self.cards[key].uuid in among
        }

    def _need(self, owner: Owner, asked: Limits, card: SharedCard) -> Amount | None:
        whole, capacity = card.memory_total, self.places[card.key].capacity
        if not whole:
            return Amount()  # Its size is unknown, and it counts as sick until that is known.
        run = Run(boot_id="", pid=0, start_ticks=0, limits=asked)
        tenant = Tenant(id="", name="", cgroup=None, owner=owner, run=run)
        limits, budget = self._registry.limits_if(tenant, card.uuid), self._registry.budget(owner)
        settings = self._sharing.settings(card.uuid)
        booking = Booking.of(limits, whole, on_mig=bool(card.instance))
        booking = booking.within(budget, settings, whole)
        if not capacity.covers(Amount(1, booking.cores, booking.memory)):
            return None
        has_place = bool(budget) and card.key in self._taken[owner.key]
        places = 0 if has_place else 1
        if wants_whole(limits):
            part = Booking.allowed_by(budget, settings, whole)
            is_part = part.memory < capacity.memory
            parked = self._parked[card.key]
            # A budget is shared with its owner's notebook, so long as that leaves half of it.
            own = min(self._unbooked[owner.key, card.key], part.memory // 2) if is_part else 0
            memory = max(part.memory - parked.memory - own, booking.memory)
            alone = places if is_part else max(capacity.tenants - parked.tenants, places)
            return Amount(alone, part.cores, memory, 0 if asked.swap else memory)
        resident = booking.memory + (booking.swappable if limits.memory else 0)
        return Amount(places, booking.cores, booking.memory, 0 if asked.swap else resident)

    def why_never(self, entry: Entry) -> str | None:
        budget = self._registry.budget(entry.owner)
        if budget and budget.max_gpus is not None and entry.gpus > budget.max_gpus:
            return f"{entry.gpus} GPU(s) are asked, and your max_gpus is {budget.max_gpus}"
        if (able := len(self.needs(entry))) + self.unnamed >= entry.gpus:
            return None
        sizes = sorted({card.memory_total or 0 for card in self.cards.values()})
        facts = [f"the node has {len(self._node.cards)}"]
        facts += [f"the largest place has {mebibytes(size)}" for size in sizes[-1:]]
        if entry.among is not None:
            facts.append(f"CUDA_VISIBLE_DEVICES names {len(entry.among)}")
        if entry.gpus > 1 and any(card.instance for card in self.cards.values()):
            facts.append("a job cannot span MIG instances")
        return (
            f"{entry.gpus} GPU(s) are asked with limits {entry.limits.described()}, and only "
            f"{able} could ever take that ({'; '.join(facts)})"
        )

    def describe(self, entry: Entry) -> str:
        """Its need, as on the first card that could take it."""
        key, need = next(iter(self.needs(entry).items()))
        if need.tenants > 1 or need.cores >= self.places[key].capacity.cores:
            return f"{entry.gpus} whole GPU(s)"
        memory = int(max(need.memory, need.resident))
        parts = (need.cores and f"{need.cores:.4g} cores", memory >= MIB and mebibytes(memory))
        return (
            f"{entry.gpus} GPU(s) with {' and '.join(map(str, filter(None, parts))) or 'room'} free"
        )
