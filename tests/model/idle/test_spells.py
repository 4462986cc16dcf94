"""When a tenant counts as idle and what is then due, on a virtual clock."""

import random

import pytest

from gpuwarden.control.idle import Rule, Step, Use, advance, due, rule_of, taken
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.model.units import parse_duration

TERM = Rule(1800, "term", 10)


class Story:
    def __init__(self, rule: Rule | None, may_end: bool = True) -> None:
        self.rule, self.may_end, self.now, self.steps = rule, may_end, 0, []
        self.spell = advance(None, Use.WORK, rule, 0)

    def passes(self, seconds: int, use: Use = Use.NO_CALLS) -> "Story":
        for _ in range(seconds):
            self.now += 1
            self.spell = advance(self.spell, use, self.rule, self.now)
            if step := due(self.spell, may_end=self.may_end):
                self.spell = taken(self.spell, step)
                self.steps.append((self.now, step))
        return self


def test_without_a_rule_the_time_is_only_counted():
    story = Story(None).passes(5000)
    assert (story.spell.seconds, story.steps) == (5000, [])


@pytest.mark.parametrize(("action", "step"), [("warn", Step.WARN), ("swap", Step.SWAP)])
def test_a_step_is_taken_once_in_each_spell(action, step):
    story = Story(Rule(60, action, 10)).passes(500).passes(1, Use.WORK).passes(500)
    assert story.steps == [(60, step), (561, step)]


def test_an_end_follows_a_notice_and_a_kill_follows_the_grace():
    steps = Story(TERM).passes(4000).steps
    assert steps == [(1800, Step.NOTICE), (2400, Step.TERM), (2410, Step.KILL)]


@pytest.mark.parametrize(("at", "last"), [(2399, Step.NOTICE), (2409, Step.TERM)])
def test_work_cancels_what_was_to_come(at, last):
    assert Story(TERM).passes(at).passes(1, Use.WORK).passes(1000).steps[-1][1] is last


def test_unknown_time_is_not_counted_and_much_of_it_ends_the_spell():
    story = Story(TERM).passes(100).passes(3, Use.UNKNOWN)
    assert not story.spell.is_known and story.passes(1).spell.seconds == 100
    assert story.passes(9000, Use.UNKNOWN).passes(1).spell.seconds == 0 and not story.steps


def test_an_agent_that_was_stopped_during_a_notice_starts_again():
    story = Story(TERM).passes(2000)
    story.now += 3600
    assert story.passes(1000).steps == [(1800, Step.NOTICE)]


@pytest.mark.parametrize(("use", "may_end"), [(Use.NONE_SEEN, True), (Use.NONE, False)])
def test_one_that_may_be_working_or_must_not_be_ended_gets_one_warning(use, may_end):
    assert Story(TERM, may_end).passes(9000, use).steps == [(1800, Step.SPARE)]


def test_a_change_of_the_rule_needs_a_new_notice():
    story = Story(Rule(1800, "warn", 10)).passes(5000)
    story.rule = TERM
    assert story.passes(601).steps[1:] == [(5001, Step.NOTICE), (5601, Step.TERM)]


@pytest.mark.parametrize(("use", "ended_at"), [(Use.NONE, 4), (Use.NO_CALLS, 60)])
def test_beside_a_busy_neighbour_a_long_kernel_has_time_to_be_sampled(use, ended_at):
    assert Story(Rule(2, "term", 10)).passes(100, use).steps[1] == (ended_at, Step.TERM)


def test_nobody_is_ended_without_sure_evidence_and_a_whole_notice():
    rng, story, uses = random.Random(1), Story(Rule(20, "term", 3)), [Use.WORK]
    for _ in range(3000):
        use = rng.choice(list(Use))
        seconds = rng.choice([1, 2, 8, 45])
        uses += [use] * seconds
        story.passes(seconds, use)
    ends = [index for index, (_, step) in enumerate(story.steps) if step is Step.TERM]
    assert len(ends) > 20
    for index in ends:
        (told_at, before), (at, _) = story.steps[index - 1 : index + 1]
        assert before is Step.NOTICE and at - told_at >= 20 and uses[at] >= Use.NO_CALLS
        assert not {Use.WORK, Use.NONE_SEEN} & set(uses[at - 39 : at])


def in_force(*layers):
    return resolve(layers, EffectiveGpuSettings({}))


def test_the_mildest_of_its_cards_limits_counts():
    harsh = in_force(("config", Limits(idle_after="1m", on_idle="term")))
    mild = in_force(("config", Limits(idle_after="2h", on_idle="swap")))
    assert rule_of([harsh, mild]) == Rule(7200, "swap", 10)
    assert rule_of([harsh, in_force()]) is None


@pytest.mark.parametrize("source", ["run", "container", "api"])
def test_a_tenant_cannot_turn_off_the_swap_that_on_idle_needs(source):
    assert in_force(("default", Limits(on_idle="swap")), (source, Limits(swap=False))).swap


def test_nobody_is_ended_while_a_rule_that_may_exempt_it_cannot_be_matched():
    assert in_force(("default", Limits(on_idle="term")), ("config", None)).on_idle == "warn"


def test_durations():
    texts = ("90s", "30m", " 1.5 h", "1d")
    assert list(map(parse_duration, texts)) == [90, 1800, 5400, 86400]


@pytest.mark.parametrize("text", [30, "30", "", "0s", "-1h", "1M", "1h30m", "9999d", "٣s", True])
def test_a_bad_duration_is_refused_with_what_to_write(text):
    with pytest.raises(ValueError, match=r"write 90s|from 1s to 3650d"):
        parse_duration(text)
