"""Writes a ruling into the tenants' pages, and nudges the shims that it concerns."""

from collections.abc import Collection

from gpuwarden.enforce.shim_server import ShimServer
from gpuwarden.model.swap import PartKey, Ruling, Scene


class Writer:
    def __init__(self, shim_server: ShimServer) -> None:
        self._shim_server = shim_server
        self._gpus: set[int] = set()
        self._ordered: set[PartKey] = set()

    def write(self, scene: Scene, ruling: Ruling, suspended: Collection[str]) -> None:
        tables, nudged = self._shim_server.slot_tables, set()
        for name, table in tables.items():
            limits, party = table.pages.limits, scene.parties.get(name)
            if limits.set_suspended(is_suspended=name in suspended):
                nudged.add(name)
            for gpu in self._gpus - scene.capacity.keys():
                limits.set_room(gpu, 0, 0)
                nudged.add(name)
            for gpu, vacant in ruling.vacant.items():
                room = ruling.room.get((name, gpu), 1)
                has_risen = limits.set_room(gpu, room, ruling.attainable.get((name, gpu), vacant))
                parts = party.claims[gpu].parts.values() if party and gpu in party.claims else ()
                if has_risen and any(part.wanted or part.waking for part in parts):
                    nudged.add(name)
        ordered = ruling.orders.keys() | ruling.keep.keys()
        for key in ordered | self._ordered:
            (name, gpu, slot), order = key, ruling.orders.get(key)
            least, most = (order.least, order.most) if order else (0, 0)
            keep = ruling.keep.get(key, 0)
            if name in tables and tables[name].pages.limits.set_order(gpu, slot, least, most, keep):
                nudged.add(name)
        self._gpus, self._ordered = set(scene.capacity), ordered
        for name in nudged:
            self._shim_server.nudge(name)
