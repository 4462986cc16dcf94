"""Changes files beneath a root, each at one stroke, and says what it did."""

import filecmp
import itertools
import os
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwarden.host import atomic
from gpuwarden.text import printable

_PROGRAM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def _access_of(file: Path) -> tuple[int, tuple[int, int]]:
    status = file.stat()
    return stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid)


@dataclass(frozen=True)
class Tree:
    """Paths are given as the node will see them. In a dry run nothing is changed."""

    root: Path
    dry_run: bool

    def locate(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def read(self, path: Path) -> bytes | None:
        try:
            return self.locate(path).read_bytes()
        except FileNotFoundError:
            return None

    def has(self, path: Path) -> bool:
        return os.path.lexists(self.locate(path))

    def has_program(self, name: str) -> bool:
        """By its path, or in a folder that a daemon would search."""
        paths = (Path(folder, name) for folder in (*os.get_exec_path(), *_PROGRAM_FOLDERS))
        files = (self.locate(path) for path in paths if path.is_absolute())
        return any(os.access(file, os.X_OK) and file.is_file() for file in files)

    def say(self, verb: str, subject: object, remark: str = "") -> None:
        print(printable(f"{verb:<13} {subject}{f': {remark}' if remark else ''}"))

    def do(self, verb: str, subject: object, action: Callable[[], object], why: str = "") -> None:
        if not self.dry_run:
            action()
        self.say(f"would {verb}" if self.dry_run else verb, subject, why)

    def write(self, path: Path, content: bytes, mode: int = 0o644) -> None:
        file = self.locate(path)
        if self.read(path) == content and stat.S_IMODE(file.stat().st_mode) == mode:
            self.say("unchanged", path)
        else:
            verb = "replace" if self.has(path) else "create"
            self.do(verb, path, lambda: atomic.write(file, content, mode))

    def edit(self, path: Path, content: bytes, why: str) -> None:
        """For a file that is not ours: its mode and owner stay, and so does a link to it."""
        file = self.locate(path).resolve()
        access = _access_of(file) if file.exists() else (0o644, (-1, -1))
        self.do("edit", path, lambda: atomic.write(file, content, *access), why)

    def back_up(self, path: Path, why: str = "") -> None:
        """An earlier backup is never overwritten."""
        file = self.locate(path)
        for number in itertools.count(1):
            backup = path.with_name(f"{path.name}.backup-{number}")
            if not self.has(backup):
                break
            if filecmp.cmp(file, self.locate(backup), shallow=False):
                self.say("unchanged", backup, why)
                return
        content, access = file.read_bytes(), _access_of(file)
        self.do("create", backup, lambda: atomic.write(self.locate(backup), content, *access), why)

    def write_folder(self, path: Path, files: Mapping[str, bytes]) -> None:
        """Files that are already right are not touched, since they may be in use."""
        if self.has(path):
            for name, content in files.items():
                self.write(path / name, content, 0o755)
        else:
            self.do("create", path, lambda: atomic.write_folder(self.locate(path), files))

    def link(self, path: Path, target: str) -> None:
        link = self.locate(path)
        if link.is_symlink() and link.readlink() == Path(target):
            self.say("unchanged", path)
        else:
            self.do("link", f"{path} to {target}", lambda: atomic.link(link, target))

    def remove(self, path: Path) -> None:
        if self.has(path):
            self.do("remove", path, lambda: atomic.remove(self.locate(path)))
