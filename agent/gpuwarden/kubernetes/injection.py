"""What the kubelet is told to put in a container: its cards, the shim, and the shim's socket."""

import asyncio
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from gpuwarden import __version__
from gpuwarden.host import atomic, selinux
from gpuwarden.host.native import native_path
from gpuwarden.host.paths import Paths
from gpuwarden.inject.hook import FOLDER, LIBRARIES, PRELOAD
from gpuwarden.kubernetes.pods import VISIBLE, Document, PodContainer
from gpuwarden.kubernetes.preload_lists import PreloadLists
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.node.node import Node
from gpuwarden.sim import Simulator

SHARED_DEVICE_FILES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
SIMULATED_DRIVER = f"/{FOLDER}/driver"
HOST_ROOT = Path("/proc/1/root")
# The second is where the GPU Operator's driver container has them.
DEVICE_FOLDERS = ("dev", "run/nvidia/driver/dev")


def find_device_files(names: Iterable[str], host_root: Path) -> dict[str, str]:
    """Each one's path on the host, by its path in a container. Our own /dev is no guide."""
    found: dict[str, str] = {}
    for name, folder in itertools.product(names, DEVICE_FOLDERS):
        with suppress(OSError):
            if (host_root / folder / name).is_char_device():
                found.setdefault(f"/dev/{name}", f"/{folder}/{name}")
    return found


def _naming(container: PodContainer, cards: str) -> dict[str, str]:
    """The variables of a pod's spec beat a plugin's, and could put it on another pod's card."""
    own = container.environment
    if VISIBLE not in own:
        return {VISIBLE: cards}
    if own[VISIBLE] == "all" and "CUDA_VISIBLE_DEVICES" not in own:
        return {"CUDA_VISIBLE_DEVICES": cards}
    raise RefusalError(
        f"container {container.name} sets {VISIBLE}, which would replace the cards that it is "
        "granted; remove that variable"
    )


class Injection:
    def __init__(
        self, node: Node, paths: Paths, lists: PreloadLists, simulator: Simulator | None
    ) -> None:
        self._node, self._paths, self._lists, self._simulator = node, paths, lists, simulator

    async def for_container(
        self, uid: str, container: PodContainer, uuids: Sequence[str]
    ) -> Document:
        """Raises RefusalError."""
        variables = _naming(container, ",".join(uuids))
        mounts: list[tuple[str, Path, bool]] = []
        if container.environment.get("GPUWARDEN_SHIM") != "off":
            shim = await self._publish(list(map(native_path, LIBRARIES)))
            mounts += [(f"/{FOLDER}/{name}", shim / name, True) for name in LIBRARIES]
            mounts.append((f"/{FOLDER}/run", self._paths.for_containers, True))
            mounts.append((f"/etc/{PRELOAD}", await self._list(uid, container.name), True))
        if simulator := self._simulator:
            libraries = sorted(native_path("sim").glob("lib*.so*"))
            mounts += [
                (SIMULATED_DRIVER, await self._publish(libraries), True),
                (str(simulator.directory), simulator.directory, False),
            ]
            # No container toolkit hides the other cards there.
            variables |= simulator.environment() | {"LD_LIBRARY_PATH": SIMULATED_DRIVER}
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        return {
            "envs": variables,
            "mounts": [
                {"container_path": inside, "host_path": str(on_host), "read_only": read_only}
                for inside, on_host, read_only in mounts
            ],
            "devices": [
                {"container_path": inside, "host_path": on_host, "permissions": "rw"}
                for inside, on_host in ({} if simulator else self._device_files(uuids)).items()
            ],
        }

    def _device_files(self, uuids: Sequence[str]) -> dict[str, str]:
        """The toolkit adds these too, but unknown to the runtime, which may then revoke them."""
        cards = (card.identity for card in self._node.cards)
        own = (f"nvidia{card.minor}" for card in cards if card and card.uuid in uuids)
        return find_device_files((*SHARED_DEVICE_FILES, *own), HOST_ROOT)

    async def _list(self, uid: str, container: str) -> Path:
        try:
            return await self._lists.make(uid, container)
        except OSError as error:
            raise RefusalError(
                f"cannot write to {self._paths.preload_lists} ({error.strerror})"
            ) from None

    async def _publish(self, sources: Sequence[Path]) -> Path:
        """The agent's own files may be inside its image, and change with an upgrade."""

        def copy() -> Path:
            files = {source.name: source.read_bytes() for source in sources}
            digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:12]
            folder = self._paths.for_pods / f"{__version__}-{digest}"
            if not folder.is_dir():
                atomic.write_folder(folder, files)
            selinux.share_with_containers(folder, *folder.iterdir())
            return folder

        try:
            return await asyncio.to_thread(copy)
        except OSError as error:
            raise RefusalError(
                f"cannot copy the shim to {self._paths.for_pods} ({error.strerror})"
            ) from None
