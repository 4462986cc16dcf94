"""What a check finds. Anything but `ok` comes with its remedy."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "warn", "fail"]
    fact: str
    remedy: str | None = None


def ok(check: str, fact: str) -> Finding:
    return Finding(check, "ok", fact)


def warn(check: str, fact: str, remedy: str) -> Finding:
    return Finding(check, "warn", fact, remedy)


def fail(check: str, fact: str, remedy: str) -> Finding:
    return Finding(check, "fail", fact, remedy)
