"""Which cards CUDA will give a run, going by its environment.

That is the caller's word, and says only where to book it: it counts wherever it appears too.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuwarden.host.procfs import Process
from gpuwarden.node.shared_card import SharedCard


@dataclass(frozen=True)
class Visibility:
    devices: str | None = None  # CUDA_VISIBLE_DEVICES. Unset shows every card, and empty none.
    by_bus: bool = False

    @classmethod
    def of(cls, process: Process) -> Self:
        """It may block."""
        environment = ""
        with suppress(OSError):
            environment = os.fsdecode(Path(f"/proc/{process.pid}/environ").read_bytes())
        variables = dict(each.partition("=")[::2] for each in reversed(environment.split("\0")))
        by_bus = variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        return cls(variables.get("CUDA_VISIBLE_DEVICES"), by_bus)

    def named(self, cards: Collection[SharedCard]) -> list[SharedCard]:
        """By index or the start of a UUID. A word that is no card ends it; a repeat voids it."""
        numbers = map(str, sorted(card.index for card in cards))
        by_number = dict(zip(numbers, self._ordered(cards), strict=True))
        by_uuid = {each.key: each for card in cards for each in (card, *card.places)}
        named: dict[str, SharedCard] = {}
        for word in map(str.strip, (self.devices or "").split(",")):
            found = [by_number[word]] if word in by_number else []
            if word.startswith(("GPU-", "MIG-")):
                found = [each for uuid, each in by_uuid.items() if uuid.startswith(word)]
            if len(found) != 1:
                break
            if found[0].key in named:
                return []
            named[found[0].key] = found[0]
        return list(named.values())

    def expected(self, cards: Collection[SharedCard]) -> frozenset[str]:
        """Where it should first appear. A card in MIG mode stands for its first instance."""
        shown = self._ordered(cards) if self.devices is None else self.named(cards)
        places = [card.places[0].key for card in shown if card.places]
        return frozenset(places[:1] if self.devices is None else places)

    def _ordered(self, cards: Collection[SharedCard]) -> list[SharedCard]:
        """NVML numbers cards by bus. CUDA puts the fastest first, by a rule that is not public."""
        return sorted(cards, key=lambda card: (0 if self.by_bus else -card.cuda_cores, card.index))


def naming(
    keys: Collection[str], cards: Collection[SharedCard], *, all_answer: bool
) -> dict[str, str]:
    """The variables that give a job those cards.

    Some engines read CUDA_VISIBLE_DEVICES as numbers. In bus order those are NVML's, unless CUDA
    leaves a card out, as it may one that is sick or divided. Then only UUIDs are sure.
    """
    if all_answer and all(card.instances is None for card in cards):
        numbers = {card.uuid: str(card.index) for card in cards}
        keys = [numbers.get(key, key) for key in keys]
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(keys)}
