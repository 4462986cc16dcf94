"""What the kubelet is told to put in a container: its cards, the shim, and the shim's socket."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwarden import __version__
from gpuwarden.host import atomic, selinux
from gpuwarden.host.native import native_path
from gpuwarden.host.paths import Paths
from gpuwarden.inject.hook import FOLDER, LIBRARIES, PRELOAD
from gpuwarden.kubernetes.handover import Handed, Handover, Mount
from gpuwarden.kubernetes.pods import VISIBLE, Document, PodContainer
from gpuwarden.kubernetes.preload_lists import PreloadLists
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.node.node import Node
from gpuwarden.sim import Simulator

SIMULATED_DRIVER = f"/{FOLDER}/driver"
CARD_LIST = "cards"  # The shim looks for it beside itself.


def _check_own_variable(container: PodContainer, handed: Handed, uuids: Sequence[str]) -> None:
    """A pod's own variables beat a plugin's. The shim undoes any that only add cards."""
    own = container.environment.get(VISIBLE)
    if own in ("", "void") and handed.variables.get(VISIBLE) == ",".join(uuids):
        raise RefusalError(
            f"container {container.name} sets {VISIBLE} to {own!r}, which would leave it with no "
            "driver; remove that variable"
        )


class Injection:
    def __init__(
        self,
        node: Node,
        paths: Paths,
        lists: PreloadLists,
        simulator: Simulator | None,
        handover: Handover,
    ) -> None:
        self._node, self._paths, self._lists, self._simulator = node, paths, lists, simulator
        self._handover = handover

    async def for_container(
        self, uid: str, container: PodContainer, uuids: Sequence[str]
    ) -> Document:
        """Raises RefusalError."""
        cards = (card.identity for card in self._node.cards)
        minors = [c.minor for c in cards if c and {c.uuid, *c.instances}.intersection(uuids)]
        handed = await asyncio.to_thread(self._handover.hand, uuids, minors)
        _check_own_variable(container, handed, uuids)
        variables, mounts = handed.variables, handed.mounts
        if container.environment.get("GPUWARDEN_SHIM") != "off":
            mounts += await self._shim(uid, container.name, uuids)
        elif VISIBLE in container.environment:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        if simulator := self._simulator:
            libraries = sorted(native_path("sim").glob("lib*.so*"))
            mounts += [
                (SIMULATED_DRIVER, await self._publish(libraries), True),
                (str(simulator.directory), simulator.directory, False),
            ]
            # No container toolkit hides the other cards there.
            variables |= simulator.environment() | {"LD_LIBRARY_PATH": SIMULATED_DRIVER}
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        answer: Document = {
            "envs": variables,
            "mounts": [
                {"container_path": inside, "host_path": str(on_host), "read_only": read_only}
                for inside, on_host, read_only in mounts
            ],
            "devices": [
                {"container_path": inside, "host_path": on_host, "permissions": "rw"}
                for inside, on_host in ({} if simulator else handed.devices).items()
            ],
        }
        if handed.cdi_names:
            answer["cdi_devices"] = [{"name": name} for name in handed.cdi_names]
        return answer

    async def _shim(self, uid: str, container: str, uuids: Sequence[str]) -> list[Mount]:
        shim = await self._publish(list(map(native_path, LIBRARIES)))
        mounts = [(f"/{FOLDER}/{name}", shim / name, True) for name in LIBRARIES]
        mounts.append((f"/{FOLDER}/run", self._paths.for_containers, True))
        mounts.append((f"/etc/{PRELOAD}", await self._list(uid, container), True))
        if all(uuid.startswith("GPU-") for uuid in uuids):  # NVML numbers no MIG instance.
            listed = await self._publish([], {CARD_LIST: "\n".join(uuids).encode()})
            mounts.append((f"/{FOLDER}/{CARD_LIST}", listed / CARD_LIST, True))
        return mounts

    async def _list(self, uid: str, container: str) -> Path:
        try:
            return await self._lists.make(uid, container)
        except OSError as error:
            raise RefusalError(
                f"cannot write to {self._paths.preload_lists} ({error.strerror})"
            ) from None

    async def _publish(
        self, sources: Sequence[Path], made: Mapping[str, bytes] | None = None
    ) -> Path:
        """The agent's own files may be inside its image, and change with an upgrade."""

        def copy() -> Path:
            files = {source.name: source.read_bytes() for source in sources} | dict(made or {})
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
