"""Cases that ask whether a memory cap looks like a smaller card, and can be changed while held."""

import time
from collections.abc import Callable, Iterator

from gpuwarden.bench import memory_verdicts
from gpuwarden.bench.launches import CAP_MIB, python
from gpuwarden.bench.rig import Rig
from gpuwarden.bench.verdicts import Row

TENANT = python("torch", "torch_slice").tenant("slice")
FITS_MIB = 19400
PAGE_MIB = 2
# Four blocks and a context fit the cap, five fit the raised one, and two the lowered one.
BLOCK_MIB, RAISED_MIB, LOWERED_MIB = 4000, 24000, 10000
SMALL_MIB = 64
# Several of the agent's looks at memory, so that a kill has its chance.
LINGER_SECONDS = 0.8
LOOK_TIMEOUT = 25


class Tenant:
    """The program under the cap, holding nothing to begin with."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.worker = rig.launched(TENANT)
        self.keep(0)

    def gets(self, mib: int) -> bool:
        return bool(self.worker.ask(f"take {mib}", "taken")["granted"])

    def keep(self, blocks: int) -> None:
        self.worker.ask(f"keep {blocks}", "kept")

    def held_mib(self) -> float | None:
        return self._rig.device.held_mib().get(self.worker.process.pid)

    def set_cap(self, mib: int, **options: bool) -> None:
        self._rig.agent.change_limits(self.worker.name, memory=f"{mib}Mi", **options)


def card_size(rig: Rig) -> Iterator[Row]:
    seen = rig.launched(TENANT).ask(f"look {rig.options.gpu}", "seen", LOOK_TIMEOUT)
    yield memory_verdicts.card_size(CAP_MIB, seen["totals"])


def refusal(rig: Rig) -> Iterator[Row]:
    tenant = Tenant(rig)
    checks = {
        f"{CAP_MIB} MiB refused": not tenant.gets(CAP_MIB),
        f"then {FITS_MIB} MiB granted": tenant.gets(FITS_MIB),
        "not killed": rig.is_unharmed(tenant.worker),
    }
    yield Row("slice", "out of memory", None, {"host sees, MiB": tenant.held_mib()}, checks)


def largest_allocation(rig: Rig) -> Iterator[Row]:
    tenant = Tenant(rig)
    context, held = tenant.held_mib(), None
    granted, refused = 0, 2 * CAP_MIB // PAGE_MIB  # In pages.
    while refused - granted > 1:
        pages = (granted + refused) // 2
        if tenant.gets(pages * PAGE_MIB):
            granted, held = pages, tenant.held_mib()
            tenant.keep(0)
        else:
            refused = pages
    yield memory_verdicts.most(CAP_MIB, context, granted * PAGE_MIB, held)


def resize(rig: Rig) -> Iterator[Row]:
    tenant = Tenant(rig)
    checks = {
        "four blocks granted": all(tenant.gets(BLOCK_MIB) for _ in range(4)),
        "a fifth refused": not tenant.gets(BLOCK_MIB),
    }
    tenant.set_cap(RAISED_MIB)
    checks["granted once raised"] = tenant.gets(BLOCK_MIB)
    figures = {"host sees, MiB": tenant.held_mib()}
    yield Row("slice", f"raised to {RAISED_MIB} MiB", None, figures, checks)

    tenant.set_cap(LOWERED_MIB, drain=True)
    checks = {"refused at once": not tenant.gets(SMALL_MIB)}
    time.sleep(LINGER_SECONDS)
    tenant.keep(3)
    checks["refused while still over"] = not tenant.gets(SMALL_MIB)
    figures = {"host sees while over, MiB": tenant.held_mib()}
    tenant.keep(2)
    checks["granted once it fits"] = tenant.gets(SMALL_MIB)
    checks["the new cap holds"] = not tenant.gets(BLOCK_MIB)
    checks["not killed"] = rig.is_unharmed(tenant.worker)
    yield Row("slice", f"drained to {LOWERED_MIB} MiB", None, figures, checks)


# In running order: a resize leaves another cap behind.
MEASURES: dict[str, Callable[[Rig], Iterator[Row]]] = {
    "size of the card": card_size,
    "out of memory": refusal,
    "largest allocation": largest_allocation,
    "resize": resize,
}
