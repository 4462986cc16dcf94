"""The targets, and the rows that hold measurements against them. An unknown figure misses."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuwarden.bench.processes import UnavailableError
from gpuwarden.bench.series import Utilisation
from gpuwarden.errors import UserError

RECOVERY_SECONDS = 2


class Usage(NamedTuple):
    """What one load got over one window."""

    work: float  # Its rate, as a percentage of its rate alone.
    device: Utilisation  # From NVML's 200 ms samples; the targets are about this one.
    smi: Utilisation  # From the gauge that nvidia-smi shows.


@dataclass(frozen=True)
class Row:
    case: str
    subject: str
    usage: Usage | None = None
    figures: Mapping[str, float | None] = field(default_factory=dict)
    checks: Mapping[str, bool] = field(default_factory=dict)
    error: str | None = None
    unavailable: str | None = None  # Why there was nothing to measure. This is no failure.

    @property
    def verdict(self) -> str | None:
        if self.error is not None:
            return "error"
        if self.unavailable is not None:
            return "unavailable"
        if not self.checks:
            return None
        return "met" if all(self.checks.values()) else "missed"

    @property
    def failed(self) -> bool:
        return self.verdict in ("error", "missed")


def unmeasured(case: str, subject: str, error: Exception) -> Row:
    if isinstance(error, UnavailableError):
        return Row(case, subject, unavailable=str(error))
    if not isinstance(error, UserError):
        traceback.print_exception(error)
    return Row(case, subject, error=str(error) or repr(error))


def within(value: float | None, target: float, points: float) -> bool:
    return value is not None and abs(value - target) <= points


def at_most(value: float | None, limit: float) -> bool:
    return value is not None and value <= limit


def share_checks(
    usage: Usage, share: int, utilisation_points: int, work_points: int
) -> dict[str, bool]:
    return {
        f"utilisation ±{utilisation_points}": within(usage.device.mean, share, utilisation_points),
        f"work ±{work_points}": within(usage.work, share, work_points),
    }


def gate(load: str, share: int, usage: Usage) -> Row:
    checks = share_checks(usage, share, utilisation_points=1, work_points=3)
    checks["deviation ≤ 1"] = at_most(usage.device.deviation, 1)
    return Row("gate", f"{load} at {share}", usage, checks=checks)


def settle(subject: str, share: int, usage: Usage) -> Row:
    checks = share_checks(usage, share, utilisation_points=3, work_points=3)
    return Row("settle", subject, usage, checks=checks)


def pause(load: str, share: int, usage: Usage) -> Row:
    checks = share_checks(usage, share, utilisation_points=2, work_points=2)
    return Row("pause", f"{load} at {share}", usage, checks=checks)


def pair(subject: str, share: int, usage: Usage) -> Row:
    return Row("pair", subject, usage, checks={"work ±2": within(usage.work, share, 2)})


def tiny(subject: str, share: int, usage: Usage, figures: Mapping[str, float]) -> Row:
    return Row("tiny", f"{subject} at {share}", usage, figures, {"work ≥ 95": usage.work >= 95})


def unlimited(
    usage: Usage,
    figures: Mapping[str, float],
    losses: Sequence[float],
    losses_alone: Sequence[float],
    preloaded: bool,
) -> Row:
    checks = {
        "work ≥ 99": usage.work >= 99,
        "same losses": bool(losses) and list(losses) == list(losses_alone),
        "shim preloaded": preloaded,
    }
    return Row("unlimited", "train with the shim", usage, figures, checks)


class Overrun(NamedTuple):
    """One trial. Times count from the allocation's return; None if it never happened."""

    signalled_ms: float | None
    dead_ms: float | None
    neighbour_working: bool


def worst(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return max(known) if known and len(known) == len(values) else None


def overrun(trials: Sequence[Overrun], neighbour: str, neighbour_work: float) -> Row:
    signalled = worst([trial.signalled_ms for trial in trials])
    dead = worst([trial.dead_ms for trial in trials])
    figures = {"signalled, ms": signalled, "dead, ms": dead, f"work of {neighbour}": neighbour_work}
    checks = {
        "signalled ≤ 300 ms": at_most(signalled, 300),
        "dead": dead is not None,
        "neighbour working": all(trial.neighbour_working for trial in trials),
    }
    return Row("overrun", f"worst of {len(trials)} trials", None, figures, checks)


def crash(
    subject: str, last_stopped: float, gated: Sequence[float], paused: Sequence[float]
) -> Row:
    """Judge by when each tenant completed work. All times are seconds since the agent's signal."""
    figures = {
        "gated works, s": min(gated, default=None),
        # Work in an ordinary turn, before the last stop, is not recovery.
        "paused works, s": min((at for at in paused if at > last_stopped), default=None),
        "last seen stopped, s": last_stopped,
    }
    in_time = all(at_most(seconds, RECOVERY_SECONDS) for seconds in figures.values())
    lasting = all(max(moments, default=0) > RECOVERY_SECONDS for moments in (gated, paused))
    checks = {f"all run within {RECOVERY_SECONDS} s": in_time, "and keep running": lasting}
    return Row("crash", subject, None, figures, checks)


def footprint(subject: str, cpu_percent: float, resident_mib: float) -> Row:
    figures = {"CPU, % of a core": cpu_percent, "RSS, MiB": resident_mib}
    checks = {"CPU ≤ 3 %": cpu_percent <= 3, "RSS ≤ 100 MiB": resident_mib <= 100}
    return Row("footprint", subject, None, figures, checks)
