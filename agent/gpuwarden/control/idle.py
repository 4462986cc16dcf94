"""How long a tenant has been idle, and what is due. Times are seconds."""

import math
from collections.abc import Collection
from enum import Enum, IntEnum, auto
from typing import get_args

from gpuwarden.model.keys import IdleAction, LimitValues
from gpuwarden.model.record import record, replace
from gpuwarden.model.units import parse_duration

# Work may have been missed in a longer time with no knowledge, so the spell starts again.
LONGEST_GAP = 5.0
LONGEST_NOTICE = 600.0
# One long kernel makes no calls, and beside busy neighbours only some samples name it.
SAMPLED_ENOUGH = 60.0


class Use(IntEnum):
    """What a look shows. Of a tenant's cards and processes, the lowest counts."""

    WORK = auto()  # or it is held, waits for memory, or is suspended
    UNKNOWN = auto()
    NONE_SEEN = auto()  # by only one of NVML, which misses light work, and its shims
    NO_CALLS = auto()  # by both, on a card that others keep busy
    NONE = auto()  # by both, on a card where nobody works


class Step(Enum):
    WARN = auto()
    SWAP = auto()
    SPARE = auto()  # a warning, in place of an end that it cannot be given
    NOTICE = auto()
    TERM = auto()
    KILL = auto()


@record
class Rule:
    after: float
    action: IdleAction
    grace: float

    @property
    def notice(self) -> float:
        return min(self.after, LONGEST_NOTICE)


@record
class Spell:
    """A time with no GPU work."""

    known_at: float  # the last look that showed anything
    is_known: bool = True  # at the latest look
    seconds: float = 0.0
    sure: float = 0.0  # the last so many of them are vouched for by both NVML and its shims
    is_crowded: bool = False
    rule: Rule | None = None
    done: Step | None = None  # the latest step under that rule
    done_after: float = -math.inf  # in `seconds`


def rule_of(on_each_card: Collection[LimitValues]) -> Rule | None:
    """A process is on all its cards at once, so the mildest of their limits counts."""
    if not all(limits.idle_after for limits in on_each_card):
        return None
    return Rule(
        max(parse_duration(limits.idle_after) for limits in on_each_card),
        max((limits.on_idle for limits in on_each_card), key=get_args(IdleAction).index),
        max(limits.grace_seconds for limits in on_each_card),
    )


def advance(spell: Spell | None, use: Use, rule: Rule | None, now: float) -> Spell:
    if spell is None or use is Use.WORK or now - spell.known_at > LONGEST_GAP:
        return Spell(now, is_known=use is not Use.UNKNOWN, rule=rule)
    if rule != spell.rule:  # Whatever the owner was told no longer holds.
        spell = replace(spell, rule=rule, done=None)
    if use is Use.UNKNOWN:
        return replace(spell, is_known=False)
    passed = now - spell.known_at if spell.is_known else 0.0
    is_sure = use >= Use.NO_CALLS
    return replace(
        spell,
        known_at=now,
        is_known=True,
        seconds=spell.seconds + passed,
        sure=spell.sure + passed if is_sure else 0.0,
        is_crowded=spell.is_crowded or use is Use.NO_CALLS,
        # A notice lapses with the evidence for it.
        done=None if spell.done is Step.NOTICE and not is_sure else spell.done,
    )


def due(spell: Spell, *, may_end: bool) -> Step | None:
    """Each step is due until it is `taken`, and then not again in this spell."""
    rule, done = spell.rule, spell.done
    if rule is None or not spell.is_known or spell.seconds < rule.after:
        return None
    if rule.action != "term":
        return None if done else Step.SWAP if rule.action == "swap" else Step.WARN
    if not (may_end and spell.sure):
        return None if done else Step.SPARE
    waited = spell.seconds - spell.done_after
    least = SAMPLED_ENOUGH if spell.is_crowded else 0.0
    if done is Step.NOTICE:
        return Step.TERM if waited >= rule.notice and spell.sure >= least else None
    if done is Step.TERM:
        return Step.KILL if waited >= rule.grace else None
    needed = max(rule.after, least - rule.notice)
    return Step.NOTICE if done is not Step.KILL and spell.sure >= needed else None


def taken(spell: Spell, step: Step) -> Spell:
    return replace(spell, done=step, done_after=spell.seconds)
