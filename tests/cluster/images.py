"""The cluster's images, made from local files."""

from pathlib import Path

from runtimes.images import archive, build_images

PAUSE = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]


def build_pod_images(folder: Path) -> list[Path]:
    (folder / "pause.tar").write_bytes(archive("pause", {}, Cmd=PAUSE))
    return [folder / "pause.tar", build_images(folder)["glibc"]]
