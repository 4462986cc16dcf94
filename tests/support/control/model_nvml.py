"""What the driver answers when it is asked for one process's samples."""

from collections.abc import Iterable
from statistics import fmean

from gpuwarden.gpu.sampler import Entry


def entries_since(samples: Iterable[tuple[int, int]], since: int) -> list[Entry]:
    """Each sample is a stamp and a percent."""
    later = [(stamp, percent) for stamp, percent in samples if stamp > since]
    busy = [stamp for stamp, percent in later if percent]  # An idle card gives none.
    return [Entry(1, busy[-1], round(fmean(p for _, p in later)))] if busy else []
