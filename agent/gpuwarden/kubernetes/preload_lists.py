"""Each container's /etc/ld.so.preload: its image's entries, and then ours.

The kubelet asks for the mount before it has pulled the image. So the list starts with ours alone,
under a lease, which keeps the container's loader waiting until the image's have been added. The
kernel ends the lease when the agent dies, or has not answered in 45 s.
"""

import asyncio
import fcntl
import json
import logging
import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuwarden.discovery.layouts import CONTAINERD_TASKS
from gpuwarden.host import atomic, selinux
from gpuwarden.host.worker import Worker
from gpuwarden.inject import hook
from gpuwarden.kubernetes.pod_store import PodStore

BUNDLES = (f"{CONTAINERD_TASKS}/*/*", "containers/storage/overlay-containers/*/userdata")
BUSY_INTERVAL, IDLE_INTERVAL = 0.05, 1.0
PATIENCE = 2.0

log = logging.getLogger(__name__)


def images_entries(path: Path, run_folder: Path, host_root: Path) -> bytes:
    """Of the newest container that mounts this list. Our mount is only in that one's namespace."""
    configs = []
    for pattern in BUNDLES:
        for config in run_folder.glob(f"{pattern}/config.json"):
            with suppress(OSError):
                configs.append((config.stat().st_mtime_ns, config))
    for _, config in sorted(configs, reverse=True):
        try:
            spec = json.loads(config.read_bytes())
            if all(mount.get("source") != str(path) for mount in spec["mounts"]):
                continue
            root = Path(spec["root"]["path"])
        except (OSError, ValueError, LookupError, TypeError):
            continue
        start = host_root if root.is_absolute() else config.parent
        return _entries_in(start / root.relative_to(root.anchor))
    raise FileNotFoundError("no container in containers.run_folder mounts it")


def _entries_in(root: Path) -> bytes:
    with ExitStack() as closing:
        closing.callback(os.close, top := os.open(root, os.O_DIRECTORY))
        closing.callback(os.close, etc := hook.open_in(top, "etc", os.O_DIRECTORY))
        closing.callback(os.close, file := hook.find_preload(etc))
        return Path(hook.at(file)).read_bytes()


def _open(path: Path) -> int:
    """A container can take a lease on its list too, and we must not wait for that."""
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def _lease(path: Path) -> int:
    descriptor = _open(path)
    try:
        # The usual signal would end us. This one is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class PreloadLists:
    def __init__(
        self, folder: Path, pod_store: PodStore, run_folder: Path, host_root: Path
    ) -> None:
        self._folder, self._pod_store = folder, pod_store
        self._run_folder, self._host_root = run_folder, host_root
        self._leases: dict[Path, int] = {}
        self._started: dict[Path, str] = {}  # the id of the container that each was last filled for
        self._leased = asyncio.Event()
        self._worker = Worker("preload lists")

    async def make(self, uid: str, container: str) -> Path:
        """Raises OSError."""
        path = self._path(uid, container)
        self._release(path)
        await asyncio.to_thread(self._write, path, set(self._pod_store.pods))
        self._hold(path)
        return path

    async def run(self) -> None:
        for path, started in self._containers().items():
            if not started and path not in self._leases:
                self._hold(path)  # An earlier agent made it.
        while True:
            self._leased.clear()
            await self._look()
            with suppress(TimeoutError):
                interval = BUSY_INTERVAL if self._leases else IDLE_INTERVAL
                async with asyncio.timeout(interval):
                    await self._leased.wait()

    async def _look(self) -> None:
        containers = self._containers()
        for path in self._leases.keys() - containers.keys():
            self._release(path)
        for path, started in containers.items():
            lease = self._leases.get(path)
            is_awaited = lease is not None and fcntl.fcntl(lease, fcntl.F_GETLEASE) != fcntl.F_WRLCK
            # A container can also start with no loader, with no agent, or again on another image.
            if is_awaited or started != self._started.get(path, ""):
                await self._fill(path, is_awaited=is_awaited)
        self._started = containers

    async def _fill(self, path: Path, *, is_awaited: bool) -> None:
        try:
            theirs = await self._worker.call(
                lambda: images_entries(path, self._run_folder, self._host_root), PATIENCE
            )
            if path not in self._leases:
                self._leases[path] = _open(path)
            # In place, since the container's mount holds this very file.
            size = os.pwrite(self._leases[path], hook.with_ours(theirs), 0)
            os.ftruncate(self._leases[path], size)
        except OSError as error:
            # Unless it waits for us, a container that cannot be found has ended.
            if is_awaited or not isinstance(error, FileNotFoundError):
                log.warning("cannot add the image's own preloads to %s: %r", path, error)
        finally:
            self._release(path)

    def _containers(self) -> dict[Path, str]:
        """The id of each granted container that has started."""
        pods = self._pod_store.pods.values()
        return {self._path(p.uid, name): p.ids.get(name, "") for p in pods for name in p.grants}

    def _path(self, uid: str, container: str) -> Path:
        return self._folder / f"{uid}_{container}"

    def _write(self, path: Path, uids: set[str]) -> None:
        # Only now, when the node's pods are surely known: a container cannot restart without its.
        for old in self._folder.glob("*_*"):
            if old.name.partition("_")[0] not in uids:
                old.unlink()
        atomic.write(path, hook.PRELOADS, 0o644)
        selinux.share_with_containers(path)

    def _hold(self, path: Path) -> None:
        with suppress(OSError):  # As on NFS. It is filled once the container is seen to run.
            self._leases[path] = _lease(path)
            self._leased.set()

    def _release(self, path: Path) -> None:
        if (descriptor := self._leases.pop(path, None)) is not None:
            os.close(descriptor)
