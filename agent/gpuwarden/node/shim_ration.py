"""Keeps one person's shims from taking the descriptors and scheduler rows that others' need."""

import errno

from gpuwarden.host import descriptors
from gpuwarden.host.procfs import Process
from gpuwarden.node.services import Services

MOST_TENANTS_EACH = 512  # Each takes a row on every card.
DESCRIPTORS_OF_PAGES = 6  # two files, a mapping of each, and the two ends of a bell


def check_ration(services: Services, process: Process, tenant_id: str) -> None:
    """Raises OSError. A process that is turned away is held to the budget as one with no shim."""
    tenants, server = services.registry.tenants, services.shim_server
    owner = tenants[tenant_id].owner
    if not (owner and services.registry.budget(owner)) or server.is_gated(process, tenant_id):
        return
    own = [
        table
        for name, table in server.slot_tables.items()
        if (other := tenants[name].owner) and other.uid == owner.uid
    ]
    taken = sum(DESCRIPTORS_OF_PAGES + len(table.assigned) for table in own)
    if taken >= descriptors.limit() * descriptors.FOR_A_TENANT:
        raise OSError(errno.EMFILE, "one person has too many")
    if len(own) >= MOST_TENANTS_EACH and tenant_id not in server.slot_tables:
        server.trouble.note(
            f"uid {owner.uid} has {MOST_TENANTS_EACH} tenants with the shim, "
            "so their further ones are limited as if they had none"
        )
        raise ConnectionRefusedError("its owner has too many tenants")
