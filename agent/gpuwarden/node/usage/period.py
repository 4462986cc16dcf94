"""The ends of a report's period, as people write them."""

from datetime import datetime

from gpuwarden.errors import BadInputError
from gpuwarden.model.units import LONGEST_DAYS, parse_duration


def parse_time(name: str, text: str, now: float) -> float:
    """Kept between the epoch and now, since nothing is recorded outside that."""
    try:
        if text.endswith(tuple("smhd")):
            return max(now - parse_duration(text), 0.0)
        return min(max(datetime.fromisoformat(text).timestamp(), 0.0), now)
    except (ValueError, OverflowError):
        raise BadInputError(
            f"{name}: {text!r} is not a time; write one like 12h or 30d (at most {LONGEST_DAYS}d), "
            "2026-09-01 or 2026-09-01T08:00"
        ) from None


def parse_period(since: str, until: str | None, now: float) -> tuple[float, float | None]:
    """A period that reaches the present has no end, so that it includes the current hour."""
    start = parse_time("since", since, now)
    end = now if until is None else parse_time("until", until, now)
    if start >= end:
        raise BadInputError(f"since ({since}) must be before {until or 'now'}")
    return start, None if end == now else end
