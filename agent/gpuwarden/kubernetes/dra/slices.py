"""A node's ResourceSlices, as a pure function of what its cards have to give."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwarden.kubernetes.dra import DRIVER
from gpuwarden.kubernetes.pods import Document
from gpuwarden.model.booking import Booking, Room
from gpuwarden.model.limits import Limits
from gpuwarden.text import MIB

MOST_DEVICES = 64  # In one slice, which holds 128 with the placeholders.
LONGEST_ATTRIBUTE = 64
# Memory in use outside any cap counts in steps, or each allocation would rewrite the slice.
UNBOOKED_STEP = 512 * MIB


@dataclass(frozen=True)
class Device:
    """A card or a MIG instance. Its cores, memory and tenants are what claims may add up to."""

    index: int
    uuid: str
    model: str
    size: int
    cores: int
    memory: int
    tenants: int | None = None
    parent: str | None = None  # the UUID of an instance's card
    profile: str | None = None


def device_name(uuid: str) -> str:
    """Not by index, which a reboot can give to another card while a claim still names it."""
    return re.sub("[^a-z0-9]", "-", uuid.lower())[:63]


def left_for_claims(room: Room, claimed: Booking) -> tuple[int, int, int | None]:
    """Cores, memory and tenants. The scheduler itself subtracts what is claimed."""
    others = Booking.total([room.booked.beyond(claimed), room.kept])
    unbooked = -(-room.unbooked_bytes // UNBOOKED_STEP) * UNBOOKED_STEP
    memory = (room.capacity("memory") or 0) - others.memory - unbooked
    cores = int((room.capacity("cores") or 0) - others.amount("cores"))
    tenants = room.capacity("tenants")
    return max(cores, 0), max(memory, 0), tenants and max(tenants - others.tenants, 0)


def build_slices(
    node: str,
    devices: Sequence[Device],
    default: Limits,
    generation: int = 1,
    node_uid: str | None = None,
    *,
    placeholders: bool = True,
) -> list[Document]:
    """One pool, named after the node. A device with nothing to give is left out."""
    usable = (d for d in devices if d.memory >= MIB and d.cores and d.tenants != 0)
    listed = [_device(each, default) for each in usable]
    parts = [listed[at : at + MOST_DEVICES] for at in range(0, len(listed) or 1, MOST_DEVICES)]
    if placeholders:
        parts = [[*map(_placeholder, part), *part] for part in parts]
    stem = node if len(node) <= 200 else hashlib.sha256(node.encode()).hexdigest()
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid, "controller": True}
    return [
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"name": f"{stem}-gpuwarden-{number}"}
            | ({"ownerReferences": [owner]} if node_uid else {}),
            "spec": {
                "driver": DRIVER,
                "nodeName": node,
                "pool": {"name": node, "generation": generation, "resourceSliceCount": len(parts)},
            }
            | ({"devices": part} if part else {}),
        }
        for number, part in enumerate(parts)
    ]


def _placeholder(device: Document) -> Document:
    """No class selects it, so it always has room.

    Having found room on a device, the scheduler of 1.34 checks again on the wrong one: the slice's
    first, for a request's first. With a full card there, it would place nothing. With a slice for
    each card, a request for two would read past the end, and crash it.
    """
    return {
        "name": f"placeholder-{device['name']}"[:63].rstrip("-"),
        "allowMultipleAllocations": True,
        "attributes": {
            name: dict.fromkeys(value, -1 if "int" in value else "placeholder")
            for name, value in device["attributes"].items()
        },
        "capacity": {name: {"value": "1Pi"} for name in ("cores", "memory", "tenants")},
    }


def _device(device: Device, default: Limits) -> Document:
    texts = {
        "type": "mig" if device.parent else "gpu",
        "model": device.model,
        "uuid": device.uuid,
        "parentUUID": device.parent,
        "profile": device.profile,
    }
    attributes: Document = {k: {"string": v[:LONGEST_ATTRIBUTE]} for k, v in texts.items() if v}
    most_cores, most_memory = min(device.cores, 100), min(device.memory, device.size)
    usual = default.memory.on_card(device.size) if default.memory else None
    # With no cores of its own, a claim would get the operator's default, which nobody has counted.
    least_cores = "1" if default.cores else "0"
    cores: Document = {
        "default": _count(min(default.cores or 100, most_cores)),
        "validRange": {"min": least_cores, "max": _count(most_cores)},
    }
    capacity = {
        "cores": {"value": _count(device.cores), "requestPolicy": cores},
        "memory": {
            "value": _size(device.memory),
            "requestPolicy": {
                "default": _size(min(usual or most_memory, most_memory)),
                "validRange": {"min": "1Mi", "max": _size(most_memory)},
            },
        },
    }
    if device.tenants:
        policy = {"default": "1", "validRange": {"min": "1"}}
        capacity["tenants"] = {"value": _count(device.tenants), "requestPolicy": policy}
    return {
        "name": device_name(device.uuid),
        "allowMultipleAllocations": True,
        "attributes": attributes | {"index": {"int": device.index}},
        "capacity": capacity,
    }


def _count(number: int) -> str:
    return _canonical(number, 1000, ("", "k", "M"))


def _size(size: int) -> str:
    return _canonical(max(size // MIB, 1), 1024, ("Mi", "Gi", "Ti"))


def _canonical(number: int, base: int, suffixes: Sequence[str]) -> str:
    """As the API server writes it back, so that what it has can be compared with what is wanted."""
    if number and number % base == 0 and suffixes[1:]:
        return _canonical(number // base, base, suffixes[1:])
    return f"{number}{suffixes[0]}"
