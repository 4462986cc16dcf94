"""Usage: hook.py SHIM SOCKET_FOLDER [--always]  An OCI createRuntime hook that adds the shim.

It is listed in the container's /etc/ld.so.preload, which holds for every process whatever its user
and environment, and which musl and static programs never read. The image is not trusted: nothing in
it is followed or run.
"""

import ctypes
import json
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

FOLDER = ".gpuwarden"  # The shim looks for its socket in /.gpuwarden/run.
SHIM_NAME, AUDITOR_NAME = "libgpuwarden-shim.so", "libgpuwarden-audit.so"
# They find each other by lying in one folder.
LIBRARIES = (SHIM_NAME, AUDITOR_NAME, "libgpuwarden-cuda.so", "libgpuwarden-nvml.so")
PRELOADS = f"/{FOLDER}/{SHIM_NAME}\n/{FOLDER}/{AUDITOR_NAME}\n".encode()
PRELOAD = "ld.so.preload"
LONGEST_PRELOAD = 1 << 16
GPU_VARIABLE = re.compile(
    r"NVIDIA_VISIBLE_DEVICES=(?!(void|none)?$)|CUDA_DEVICE_(SM|MEMORY)_LIMIT|MTHREADS_QOS_"
    r"|GPUWARDEN_(SIM=|SHIM=on$)"
)
CLONE_NEWNS = 0x20000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_REMOUNT, MS_BIND = 1, 2, 4, 32, 4096

libc = ctypes.CDLL(None, use_errno=True)


def wants_shim(spec: dict[str, Any], *, always: bool) -> bool:
    """Others are left alone, since a preload upsets 32-bit programs."""
    variables = (spec.get("process") or {}).get("env") or []
    if "GPUWARDEN_SHIM=off" in variables:
        return False
    paths = [device["path"] for device in (spec.get("linux") or {}).get("devices") or []]
    paths += (mount["destination"] for mount in spec.get("mounts") or [])
    paths += (hook["path"] for stage in (spec.get("hooks") or {}).values() for hook in stage or [])
    return (
        always
        or any(GPU_VARIABLE.match(variable) for variable in variables)
        or any(path.rpartition("/")[2].startswith("nvidia") for path in paths)
        or any(key.startswith("gpuwarden.io/") for key in spec.get("annotations") or {})
    )


def check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def at(descriptor: int, name: str = "") -> str:
    return f"/proc/self/fd/{descriptor}/{name}".rstrip("/")


def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    texts = map(os.fsencode, (source, target, kind))
    check(libc.mount(*texts, ctypes.c_ulong(flags), options.encode()), f"mount {source}")


def make_read_only(target: str) -> None:
    # In a user namespace a remount may not drop a restriction, and these have the same numbers.
    kept = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount("", target, MS_REMOUNT | MS_BIND | MS_RDONLY | kept)


def open_in(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder)


def mount_id(descriptor: int) -> str:
    return Path(f"/proc/self/fdinfo/{descriptor}").read_text().partition("mnt_id:")[2].split()[0]


def own_folder(root: int, name: str) -> int:
    """One that is part of the container's root, and not a volume that others share."""
    with suppress(FileExistsError):
        os.mkdir(name, 0o755, dir_fd=root)
    folder = open_in(root, name, os.O_DIRECTORY)
    if mount_id(folder) != mount_id(root):
        raise OSError(f"/{name} is a mount of its own")
    return folder


def open_preload(etc: int) -> int:
    with suppress(FileExistsError):
        os.close(open_in(etc, PRELOAD, os.O_CREAT | os.O_EXCL))
    return find_preload(etc)


def find_preload(etc: int) -> int:
    file = open_in(etc, PRELOAD, os.O_PATH)
    found = os.fstat(file)
    if not stat.S_ISREG(found.st_mode) or found.st_size > LONGEST_PRELOAD:
        os.close(file)
        raise OSError(f"/etc/{PRELOAD} is not a small plain file")
    return file


def with_ours(preloads: bytes) -> bytes:
    return preloads + b"\n" + PRELOADS


def tmpfs_options(spec: dict[str, Any]) -> str:
    """Under SELinux it gets the label of the container's own mounts, which has a comma."""
    label = (spec.get("linux") or {}).get("mountLabel")
    return "size=128k,mode=755" + (f',context="{label}"' if label else "")


def fill(ours: int, shim: str, sockets: str, preloads: bytes) -> None:
    sources = {name: str(Path(shim).with_name(name)) for name in LIBRARIES}
    for name in sources:
        Path(at(ours, name)).touch()
    Path(at(ours, "run")).mkdir()
    for name, source in (sources | {"run": sockets}).items():
        mount(source, at(ours, name), MS_BIND)
        make_read_only(at(ours, name))
    Path(at(ours, PRELOAD)).write_bytes(with_ours(preloads))


def inject(root: int, shim: str, sockets: str, options: str) -> None:
    """The preload list comes last, so a failure on the way leaves the container as it was."""
    place = own_folder(root, FOLDER)  # Fails if we have been here already.
    preload = open_preload(own_folder(root, "etc"))
    mount("tmpfs", at(place), MS_NOSUID | MS_NODEV, "tmpfs", options)
    ours = open_in(root, FOLDER, os.O_DIRECTORY)
    fill(ours, shim, sockets, Path(at(preload)).read_bytes())
    mount(at(ours, PRELOAD), at(preload), MS_BIND)  # It stays writable, as entrypoints add to it.
    make_read_only(at(ours))


def main() -> None:
    shim, sockets = str(Path(sys.argv[1]).resolve(strict=True)), sys.argv[2]
    state = json.load(sys.stdin)
    bundle = Path(state["bundle"])
    spec = json.loads((bundle / "config.json").read_bytes())
    if not wants_shim(spec, always="--always" in sys.argv[3:]):
        return
    os.umask(0o022)
    Path(sockets).mkdir(parents=True, exist_ok=True)  # The agent may start later.
    namespace = os.open(f"/proc/{state['pid']}/ns/mnt", os.O_RDONLY)
    if os.path.samestat(os.fstat(namespace), Path("/proc/self/ns/mnt").stat()):
        raise OSError("the container shares the host's mounts")
    # Its root has not been changed yet, so the host's paths are still there.
    check(libc.setns(namespace, CLONE_NEWNS), "setns")
    root = os.open(bundle / spec["root"]["path"], os.O_DIRECTORY)
    inject(root, shim, sockets, tmpfs_options(spec))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, KeyError) as error:  # It starts anyway, and is paused instead.
        print(f"gpuwarden: the shim was not added to this container: {error}", file=sys.stderr)
