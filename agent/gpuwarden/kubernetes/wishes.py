"""Which cards a pod wants, in the annotations of HAMi and Volcano."""

from collections.abc import Mapping
from typing import Literal, get_args

from pydantic import Field

from gpuwarden.model.validation import StrictModel

Order = Literal["binpack", "spread", "numa"]

USE_TYPE, NO_TYPE = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
USE_UUID = ("nvidia.com/use-gpuuuid", "volcano.sh/vgpu-use-gpuuuid")
NO_UUID = ("nvidia.com/nouse-gpuuuid", "volcano.sh/vgpu-nouse-gpuuuid")
LISTS = (USE_TYPE, NO_TYPE, *USE_UUID, *NO_UUID)
NUMA_BIND, POLICY = "nvidia.com/numa-bind", "hami.io/gpu-scheduler-policy"
ORDERS: tuple[Order, ...] = get_args(Order)
MUTEX = "mutex"
# As Go's ParseBool has them.
TRUE, FALSE = ("1", "t", "T", "true", "True", "TRUE"), ("0", "f", "F", "false", "False", "FALSE")
LONGEST_LIST = 16384


class Wishes(StrictModel):
    lists: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # by annotation
    order: tuple[Order, ...] = ()  # what cards are sorted by; none is the operator's placement
    one_numa_node: bool = False
    idle_only: bool = False  # only cards that have no tenant yet
    too_long: str | None = None  # a list that was not kept, so that no card can be judged by it

    def rules_out(self, uuid: str, model: str) -> str | None:
        """Why the pod can never have this card."""
        kind = f"NVIDIA-{model}".upper()  # HAMi's full name for a type.
        for key, entries in self.lists.items():
            if key in (USE_TYPE, NO_TYPE):
                if any(entry.upper() in kind for entry in entries) != (key == USE_TYPE):
                    return f"{key} rules out its type, {model or 'unknown'}"
            elif (uuid in entries) != (key in USE_UUID):
                return f"{key} rules it out"
        return None


def listed(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text[:LONGEST_LIST].split(","))))


def read_wishes(annotations: Mapping[str, str]) -> Wishes:
    """An empty list rules nothing out."""
    given = {key: annotations[key] for key in LISTS if key in annotations}
    too_long = [key for key, text in given.items() if len(text) > LONGEST_LIST]
    lists = {key: listed(text) for key, text in given.items() if key not in too_long}
    policies = listed(annotations.get(POLICY, ""))
    return Wishes(
        lists={key: entries for key, entries in lists.items() if entries},
        order=tuple(sorted((each for each in ORDERS if each in policies), key=policies.index)),
        one_numa_node=annotations.get(NUMA_BIND) in TRUE,
        idle_only=MUTEX in policies,
        too_long=next(iter(too_long), None),
    )
