"""The answers to `suspend` and `resume`."""

from pydantic import BaseModel, Field

from gpuwarden.node.stored.suspensions import Means
from gpuwarden.text import mebibytes


class Freed(BaseModel):
    """One process on one GPU."""

    pid: int
    gpu: int
    means: Means
    freed_bytes: int | None = Field(description="With any that was swapped out already")
    stayed_bytes: int | None = Field(description="What NVML still shows")
    why_stayed: str | None

    def in_words(self) -> str:
        freed = "?" if self.freed_bytes is None else mebibytes(self.freed_bytes)
        words = f"pid {self.pid} freed {freed} of GPU {self.gpu} by {self.means}"
        if self.stayed_bytes:
            words += f", and {mebibytes(self.stayed_bytes)} stayed ({self.why_stayed})"
        return words


class Suspended(BaseModel):
    id: str
    name: str
    processes: list[Freed]


class Resumed(BaseModel):
    id: str
    name: str
    obstacle: str | None = Field(description="Why it does not run yet. The agent keeps trying")
