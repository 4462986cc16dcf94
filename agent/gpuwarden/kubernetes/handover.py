"""How a container is handed its cards and the driver. Each way is one that NVIDIA or GKE uses."""

import logging
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuwarden.host import atomic
from gpuwarden.kubernetes import host_driver
from gpuwarden.kubernetes.host_driver import GKE, find_device_files, find_driver
from gpuwarden.kubernetes.pods import VISIBLE
from gpuwarden.kubernetes.requests import RefusalError

SHARED_DEVICE_FILES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")
DEVICE_MOUNTS = "/var/run/nvidia-container-devices"
BY_MOUNTS = "accept-nvidia-visible-devices-as-volume-mounts"
BY_VARIABLE = "accept-nvidia-visible-devices-envvar-when-unprivileged"
# The first two are the GPU Operator's.
TOOLKIT_FOLDERS = ("usr/local/nvidia/toolkit/.config", f"{GKE}/toolkit/.config", "etc")
CDI_FOLDERS = ("etc/cdi", "run/cdi")
# The loaders of Debian's family and of Red Hat's search these with no cache.
LOADER_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64")

log = logging.getLogger(__name__)

Mount = tuple[str, Path, bool]  # in the container, on the host, and whether it is read-only


@dataclass
class Handed:
    variables: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    devices: dict[str, str] = field(default_factory=dict)  # on the host, by path in the container
    cdi_names: list[str] = field(default_factory=list)


@dataclass
class Handover:
    """Its methods read the host's files, so they may block."""

    setting: str
    cdi_kind: str
    note: Path  # for `doctor`
    host_root: Path = host_driver.HOST_ROOT
    links: Path = host_driver.LINKS
    _said: str = field(default="", init=False)

    def choose(self, uuids: Sequence[str]) -> str:
        """Anew for each container, since the toolkit may be set up after we have started."""
        way, why = self._detect(uuids) if self.setting == "auto" else (self.setting, "it is set")
        if (said := f"cards are handed over by {way}, because {why}") != self._said:
            log.info("%s", said)
            with suppress(OSError):
                atomic.write(self.note, said.encode(), 0o644)
                self._said = said
        return way

    def hand(self, uuids: Sequence[str], minors: Sequence[int]) -> Handed:
        """Raises RefusalError."""
        way = self.choose(uuids)
        if way == "cdi":
            return Handed(cdi_names=[f"{self.cdi_kind}={uuid}" for uuid in uuids])
        # The toolkit adds these too, but unknown to the runtime, which may then revoke them.
        names = (*SHARED_DEVICE_FILES, *(f"nvidia{minor}" for minor in minors))
        devices = find_device_files(names, self.host_root)
        if way == "variable":
            return Handed({VISIBLE: ",".join(uuids)}, [], devices)
        if way == "volume-mounts":
            marks = [(f"{DEVICE_MOUNTS}/{uuid}", Path("/dev/null"), False) for uuid in uuids]
            return Handed({VISIBLE: DEVICE_MOUNTS}, marks, devices)
        if any(uuid.startswith("MIG-") for uuid in uuids):
            raise RefusalError("a MIG instance cannot be handed over by device-files; use cdi")
        # CUDA's images ask for every card, and a toolkit that saw it would add them.
        return Handed({VISIBLE: "void"}, self._driver_mounts(), devices)

    def _detect(self, uuids: Sequence[str]) -> tuple[str, str]:
        """Wherever the variable works it is kept, since the other ways need more of the node."""
        toolkit = self._toolkit_config()
        runtime = toolkit.get("nvidia-container-runtime", {})
        kind = runtime.get("modes", {}).get("cdi", {}).get("default-kind", "nvidia.com/gpu")
        # In mode cdi it takes a UUID for the name of a device in a spec, which may not have it.
        knows_cards = runtime.get("mode") != "cdi" or self._has_spec(kind, uuids)
        if knows_cards and not host_driver.is_borrowed(self.links):
            if toolkit.get(BY_MOUNTS) and not toolkit.get(BY_VARIABLE, True):
                return "volume-mounts", "NVIDIA's toolkit is set to take only those"
            return "variable", "the agent's own runtime supplies the driver"
        if (driver := find_driver(self.host_root)) and driver.root == GKE:
            return "device-files", "GKE has installed the driver"
        # Only NVIDIA's own plugin would keep its kind's spec up to date, so that is not taken.
        if self._has_spec(self.cdi_kind, uuids):
            return "cdi", f"the node has a spec of {self.cdi_kind}"
        return "device-files", "neither the runtime nor a CDI spec would supply the driver"

    def _toolkit_config(self) -> dict[str, Any]:
        for folder in TOOLKIT_FOLDERS:
            with suppress(OSError, ValueError):
                path = self.host_root / folder / "nvidia-container-runtime/config.toml"
                return tomllib.loads(path.read_text())
        return {}

    def _has_spec(self, kind: str, uuids: Sequence[str]) -> bool:
        for path in (path for each in CDI_FOLDERS for path in (self.host_root / each).glob("*")):
            with suppress(OSError, ValueError):
                if path.suffix in (".json", ".yaml"):
                    words = set(path.read_text().translate(_PUNCTUATION).split())
                    if words.issuperset((kind, *uuids)):
                        return True
        return False

    def _driver_mounts(self) -> list[Mount]:
        if (driver := find_driver(self.host_root)) is None:
            raise RefusalError("the host has no driver in a usual place; set kubernetes.handover")
        root = Path("/", driver.root)
        if driver.root == GKE:
            wanted = {"/usr/local/nvidia": root, "/etc/vulkan/icd.d": root / "vulkan/icd.d"}
        else:
            wanted = {"/usr/bin/nvidia-smi": root / "usr/bin/nvidia-smi"} | {
                f"{folder}/{name}": path
                for folder in LOADER_FOLDERS
                for name, path in driver.libraries.items()
            }
        return [
            (inside, path, True)
            for inside, path in wanted.items()
            if (self.host_root / path.relative_to("/")).exists()
        ]


_PUNCTUATION = str.maketrans(dict.fromkeys("\"',:{}[]", " "))
