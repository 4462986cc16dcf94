"""A folder that stands for a node's root."""

import json
from pathlib import Path

from gpuwarden.install import install, layout, uninstall


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root = root

    def install(self, *, dry_run=False, simulate=False, start=False, on_host=None) -> None:
        install(dry_run=dry_run, simulate=simulate, start=start, on_host=on_host, root=self.root)

    def uninstall(self, *, dry_run=False) -> None:
        uninstall(dry_run=dry_run, root=self.root)

    def __truediv__(self, path: str | Path) -> Path:
        return self.root / str(path).lstrip("/")

    def write(self, path: str | Path, text: str, mode: int = 0o644) -> Path:
        file = self / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        return file

    def program(self, path: str, script: str = "") -> Path:
        return self.write(path, f"#!/bin/sh\n{script}\n", 0o755)

    def docker_settings(self) -> dict:
        return json.loads((self / layout.DOCKER_CONFIG).read_text())

    def snapshot(self, folder: str | Path = "/") -> dict[Path, tuple[int, int]]:
        """Differs after any change, even a rewrite with the same bytes."""
        found = {path: path.lstat() for path in (self / folder).rglob("*")}
        return {path: (status.st_ino, status.st_ctime_ns) for path, status in found.items()}
