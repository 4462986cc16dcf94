"""The commands that a page of the manual shows, so that a test can run them.

In a `console` block, a line that starts with `$ ` is a command, and the lines after it are what it
prints. In that output `...` stands for any text, and a number stands for any number.
"""

import re
from dataclasses import dataclass

from checkout import CHECKOUT

_BLOCK = re.compile(r"(?ms)^```console\n(.*?)^```")
_EXAMPLE = re.compile(r"(?ms)^\$ (.*?)(?<!\\)\n(.*?)(?=^\$ |\Z)")


@dataclass(frozen=True)
class Example:
    command: str
    shown: str

    def check(self, printed: str) -> None:
        """Each line that the page shows must have been printed, in order."""
        rest = " ".join(printed.split())
        for line in self.shown.splitlines():
            pieces = (re.escape(" ".join(piece.split())) for piece in line.split("..."))
            pattern = re.sub(r"\d+(\\\.\d+)?", r"[\\d.]+", ".*?".join(pieces))
            found = re.search(pattern, rest)
            assert found, f"`{self.command}` did not print {line!r}, but:\n{printed}"
            rest = rest[found.end() :]


def examples(page: str) -> list[Example]:
    """`page` is a path in the repository."""
    blocks = _BLOCK.findall((CHECKOUT / page).read_text())
    return [Example(*found) for block in blocks for found in _EXAMPLE.findall(block)]
