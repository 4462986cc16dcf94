"""What the InfluxDB output is given, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpuwarden.text import MIB


@dataclass(frozen=True)
class InfluxOptions:
    url: str
    api: Literal["auto", "v2", "v1"] = "auto"  # v2 is /api/v2/write, and v1 is /write
    bucket: str = "gpuwarden"  # on 1.x, the database or database/retention-policy
    org: str = ""
    # Called off the event loop for each write, so it may rotate. On 1.x it is user:password.
    token: Callable[[], str] = field(default=lambda: "", repr=False)
    ca_file: Path | None = None
    flush_seconds: float = 1.0
    timeout_seconds: float = 10.0
    spool_bytes: int = 256 * MIB  # 0 turns the spool off


@dataclass
class InfluxStats:
    """The counts are of points, since the start."""

    up: bool | None = None
    written: int = 0
    rejected: int = 0
    dropped: int = 0
    spool_bytes: int = 0
