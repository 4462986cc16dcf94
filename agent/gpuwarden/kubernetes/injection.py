"""What the kubelet is told to put in a container: its cards, the shim, and the shim's socket."""

import asyncio
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwarden import __version__
from gpuwarden.inject.hook import FOLDER, PRELOAD, SHIM_NAME
from gpuwarden.kubernetes.pods import PodContainer
from gpuwarden.kubernetes.protocol import Message, messages
from gpuwarden.kubernetes.requests import RefusalError
from gpuwarden.native import native_path
from gpuwarden.node.node import Node
from gpuwarden.paths import Paths
from gpuwarden.sim import Simulator

SHARED_DEVICE_FILES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
SIMULATED_DRIVER = f"/{FOLDER}/driver"


class Injection:
    def __init__(self, node: Node, paths: Paths, simulator: Simulator | None) -> None:
        self._node, self._paths, self._simulator = node, paths, simulator

    async def for_container(self, container: PodContainer, uuids: Sequence[str]) -> Message:
        """Raises RefusalError."""
        variables = {"NVIDIA_VISIBLE_DEVICES": ",".join(uuids)}
        mounts: list[tuple[str, Path, bool]] = []
        if container.environment.get("GPUWARDEN_SHIM") != "off":
            shim = await self._publish([native_path(SHIM_NAME)], with_preload=True)
            mounts += [
                (f"/{FOLDER}/{SHIM_NAME}", shim / SHIM_NAME, True),
                (f"/{FOLDER}/run", self._paths.for_containers, True),
                (f"/etc/{PRELOAD}", shim / PRELOAD, True),
            ]
        if simulator := self._simulator:
            libraries = sorted(native_path("sim").glob("lib*.so*"))
            mounts += [
                (SIMULATED_DRIVER, await self._publish(libraries, with_preload=False), True),
                (str(simulator.directory), simulator.directory, False),
            ]
            # No container toolkit hides the other cards there.
            variables |= simulator.environment() | {"LD_LIBRARY_PATH": SIMULATED_DRIVER}
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        return messages.Allocation(
            variables=[{"key": key, "value": value} for key, value in variables.items()],
            mounts=[{"inside": to, "on_host": str(at), "read_only": ro} for to, at, ro in mounts],
            files=[
                {"inside": path, "on_host": path, "permissions": "rw"}
                for path in ([] if simulator else self._device_files(uuids))
            ],
        )

    def _device_files(self, uuids: Sequence[str]) -> list[str]:
        """The toolkit adds these too, but unknown to the runtime, which may then revoke them."""
        cards = (card.identity for card in self._node.cards)
        own = (f"nvidia{card.minor}" for card in cards if card and card.uuid in uuids)
        paths = (Path("/dev", name) for name in (*SHARED_DEVICE_FILES, *own))
        return [str(path) for path in paths if path.is_char_device()]

    async def _publish(self, sources: Sequence[Path], *, with_preload: bool) -> Path:
        """The agent's own files may be inside its image, and change with an upgrade."""

        def copy() -> Path:
            files = {source.name: source.read_bytes() for source in sources}
            if with_preload:
                files[PRELOAD] = f"/{FOLDER}/{SHIM_NAME}\n".encode()
            digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:12]
            folder = self._paths.for_pods / f"{__version__}-{digest}"
            if not folder.is_dir():
                _write_folder(folder, files)
            return folder

        try:
            return await asyncio.to_thread(copy)
        except OSError as error:
            raise RefusalError(
                f"cannot copy the shim to {self._paths.for_pods} ({error.strerror})"
            ) from None


def _write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """It appears whole or not at all, even after a power cut."""
    draft = folder.with_name(f".{folder.name}.draft")
    draft.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with (draft / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), 0o755)  # Whatever the umask, pods run as any user.
            os.fsync(file.fileno())
    draft.chmod(0o755)
    draft.rename(folder)
