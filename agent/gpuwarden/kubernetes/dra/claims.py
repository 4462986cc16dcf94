"""What the agent keeps of a ResourceClaim, and of the containers that use one."""

import re
from collections.abc import Iterable

from pydantic import Field

from gpuwarden.discovery.dialects import DialectSettings
from gpuwarden.kubernetes.dra import DRIVER
from gpuwarden.kubernetes.dra.parameters import parameters_for
from gpuwarden.kubernetes.dra.slices import device_name
from gpuwarden.kubernetes.pods import Document
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.kubernetes.resources import whole_quantity
from gpuwarden.model.limits import Limits
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.shared_card import SharedCard

UID = "^[0-9a-f-]{1,64}$"  # It names a file.


class Share(StrictModel):
    """What one of a claim's requests was allocated of one device."""

    request: str
    card: str  # the UUID of the whole card
    key: str  # that, or a MIG instance's
    cores: int  # 0 is no share
    memory: int
    parameters: Limits = Limits()


class Claim(StrictModel):
    uid: str = Field(pattern=UID)
    namespace: str
    name: str
    shares: tuple[Share, ...]
    is_private: bool = False  # made for one pod, from a template
    spec: Document | None = None  # for CDI
    cdi_ids: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # by request

    @property
    def requests(self) -> list[str]:
        return list(dict.fromkeys(share.request for share in self.shares))


class Use(StrictModel):
    """A container's entry under `resources.claims`."""

    namespace: str
    claim: str
    request: str | None = None  # None is all of them
    container: str
    lasts: bool = True

    def covers(self, claim: Claim, share: Share) -> bool:
        is_named = (self.namespace, self.claim) == (claim.namespace, claim.name)
        return is_named and self.request in (None, share.request)


def read_uses(pod: Document) -> tuple[Use, ...]:
    spec, statuses = pod["spec"], pod.get("status", {}).get("resourceClaimStatuses")
    names = {
        each["name"]: name
        for each in (*(spec.get("resourceClaims") or ()), *(statuses or ()))
        if (name := each.get("resourceClaimName"))
    }
    first = ((c, c.get("restartPolicy") == "Always") for c in spec.get("initContainers") or ())
    return tuple(
        Use(
            namespace=pod["metadata"]["namespace"],
            claim=names[entry["name"]],
            request=entry.get("request") or None,
            container=container["name"],
            lasts=lasts,
        )
        for container, lasts in (*first, *((each, True) for each in spec["containers"]))
        for entry in (container.get("resources") or {}).get("claims") or ()
        if entry["name"] in names
    )


def results_on(node: str, claim: Document) -> list[Document]:
    results = _allocated(claim).get("results") or ()
    return [each for each in results if (each["driver"], each["pool"]) == (DRIVER, node)]


def read_claim(
    document: Document, node: str, places: Iterable[SharedCard], settings: DialectSettings
) -> Claim:
    """Raises RefusalError."""
    metadata, by_name = document["metadata"], {device_name(each.key): each for each in places}
    configs, shares = _allocated(document).get("config") or (), []
    for result in results_on(node, document):
        if result.get("adminAccess"):
            raise RefusalError("adminAccess is not offered; ask for cores and memory")
        place = by_name.get(result["device"])
        if place is None or not place.memory_total:
            raise RefusalError(f"the node has no device {result['device']} now")
        # With nothing consumed, the scheduler has given it the device alone.
        consumed = result.get("consumedCapacity") or {}
        shares.append(
            Share(
                request=result["request"].partition("/")[0],
                card=place.uuid,
                key=place.key,
                cores=min(_amount(consumed, "cores", 100), 100),
                memory=min(_amount(consumed, "memory", place.memory_total), place.memory_total),
                parameters=parameters_for(result["request"], configs, settings),
            )
        )
    if not shares:
        raise RefusalError(f"it has been allocated no GPU of node {node}")
    return Claim(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        shares=tuple(shares),
        is_private=any(each["kind"] == "Pod" for each in metadata.get("ownerReferences") or ()),
    )


def _allocated(claim: Document) -> Document:
    return ((claim.get("status") or {}).get("allocation") or {}).get("devices") or {}


def _amount(consumed: Document, name: str, whole: int) -> int:
    text = str(consumed.get(name, whole))
    if thousandths := re.fullmatch("([0-9]{1,30})m", text):  # As 1.1Gi is written back.
        if name == "memory":
            return int(thousandths[1]) // 1000
    elif (amount := whole_quantity(text)) is not None:
        return amount
    raise RefusalError(f"{name} must be a whole number, and is {text[:40]}")
