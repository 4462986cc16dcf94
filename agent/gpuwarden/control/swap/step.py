"""The broker's pure function: from what tenants hold and want, their room and swap orders."""

from gpuwarden.control.swap import orders
from gpuwarden.control.swap.books import Books
from gpuwarden.control.swap.queue import Queue
from gpuwarden.control.swap.state import OFTEN, State
from gpuwarden.model.record import replace
from gpuwarden.model.swap import HOST, PartKey, Ruling, Scene, Seat


def step(state: State, scene: Scene) -> tuple[State, Ruling]:
    books = Books(state, scene)
    queue = Queue(state, books)
    queue.serve()
    room = _with_slack(books, queue)
    short = {
        (name, gpu): total - books.attainable[name, gpu]
        for name, holdings in books.of.items()
        for gpu, held in holdings.items()
        if (total := held.resident + held.swapped + held.wanted) > books.attainable[name, gpu]
        and (held.wanted or name in queue.waits)
    }
    ruling = Ruling(
        room=room,
        attainable=books.attainable,
        vacant=books.vacant,
        orders=queue.orders,
        keep=_kept_pages(books, queue),
        waits=queue.waits,
        short_pool={seat: books.short_pool[seat] for seat in short if seat in books.short_pool},
        short_request={
            seat: owner for seat, lack in short.items() if (owner := _requester(books, seat, lack))
        },
        swapped_out=books.followed.met,
        failed=books.followed.failed,
        host_bytes=sum(books.host.values()),
        again=any(
            size < state.room.get(seat, 0)
            for seat, size in room.items()
            if seat[1] in queue.contended
        ),
    )
    bounds = dict(books.host)
    for key, order in queue.orders.items():
        bounds[key[0]] += max(order.most - books.part(key).host, 0)
    accounts = {name: replace(a, host_bound=bounds[name]) for name, a in books.accounts.items()}
    followed = books.followed
    unproven = {
        (n, g): h.unproven for n, hs in books.of.items() for g, h in hs.items() if h.unproven
    }
    after = State(
        accounts=accounts,
        room=room,
        room_before=state.room,
        orders=queue.orders,
        stuck=followed.stuck,
        lowest=orders.lowest(state, scene, followed, queue.orders),
        respites=followed.respites,
        unproven=unproven,
        speed=followed.speed,
        lately=books.lately,
    )
    return after, ruling


def _with_slack(books: Books, queue: Queue) -> dict[Seat, int]:
    """Half of what nobody needs is shared out, so that most allocations never ask."""
    room, scene = {}, books.scene
    # One rank must not wake on slack while another cannot.
    asleep = {name for name, held in books.of.items() if any(h.swapped for h in held.values())}
    asleep |= {key[0] for key in queue.orders}
    for gpu, on_card in books.on.items():
        floors = {name: max(queue.due[name, gpu], held.request) for name, held in on_card.items()}
        spare = 0 if gpu in queue.contended else scene.capacity[gpu] - sum(floors.values())
        free = 0 if scene.gathering else max(queue.free(gpu), 0)
        for name, held in on_card.items():
            due, holds = queue.due[name, gpu], queue.held[name, gpu]
            goal = due
            if held.claim.parts and name not in asleep and not scene.parties[name].suspended:
                goal = max(held.shown, held.request) + max(spare, 0) // (2 * len(on_card))
                goal = max(min(goal, held.claim.cap or goal), due)
            # Its request is in the books already, but is its own only if the card has it free.
            covered = max(holds, held.request if free else 0)
            size = min(goal, covered + free)
            free -= max(size - covered, 0)
            room[name, gpu] = max(size, 1)
    return room


def _kept_pages(books: Books, queue: Queue) -> dict[PartKey, int]:
    """Getting pages takes as long as the copy, so those who swap often keep theirs."""
    scene, keep = books.scene, {}
    left = scene.swap_space - sum(h.swapped for held in books.of.values() for h in held.values())
    for name in sorted(books.of, key=lambda name: -books.accounts[name].left_at):
        often = scene.now - books.accounts[name].left_before < OFTEN and not queue.lacks_pages
        for gpu, held in books.of[name].items():
            for slot, part in held.claim.parts.items():
                spare = max(part.host - part.swapped, 0)
                has_margin = all(scene.pools.get(pool, 0) > 0 for pool in (HOST, *part.pools))
                if order := queue.orders.get((name, gpu, slot)):
                    keep[name, gpu, slot] = order.most
                elif part.host and often and has_margin and spare <= left:
                    keep[name, gpu, slot], left = part.host, left - spare
    return keep


def _requester(books: Books, seat: Seat, lack: int) -> str | None:
    """The neighbour with the largest request, if requests are what keeps the room."""
    kept = {
        name: held.request - max(held.resident - sum(held.movable.values()), 0)
        for name, held in books.on[seat[1]].items()
        if name != seat[0]
    }
    is_enough = sum(max(size, 0) for size in kept.values()) >= lack
    return max(kept, key=kept.__getitem__) if is_enough else None
