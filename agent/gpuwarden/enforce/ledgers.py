"""Which ledger each tenant's shims count in."""

from collections.abc import Callable

from gpuwarden.enforce.ledger import Ledger
from gpuwarden.enforce.slot_table import SlotTable


class Ledgers:
    def __init__(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called when some shims may have another ledger than they should."""
        self._on_change = on_change
        self.person_of: dict[str, str] = {}  # by tenant with pages, the key of its owner
        self.by_person: dict[str, SlotTable[Ledger]] = {}

    def set_person(self, tenant_id: str, person: str | None) -> None:
        """None if the tenant is under no budget."""
        if self.person_of.get(tenant_id) == person:
            return
        self.replace(self.person_of.pop(tenant_id, None))
        if person:
            self.person_of[tenant_id] = person
        self._on_change()

    def replace(self, person: str | None) -> None:
        """A process that is no longer theirs keeps its mapping, so their others need a new one."""
        if person in self.by_person:
            self.by_person.pop(person).pages.close()
            self._on_change()

    def of(self, tenant_id: str) -> SlotTable[Ledger] | None:
        """Raises OSError if it has to be made, and cannot."""
        if (person := self.person_of.get(tenant_id)) is None:
            return None
        if person not in self.by_person:
            self.by_person[person] = SlotTable(Ledger())
        return self.by_person[person]

    def forget(self, tenant_id: str) -> None:
        person = self.person_of.pop(tenant_id, None)
        if person in self.by_person and person not in self.person_of.values():
            self.by_person.pop(person).pages.close()
