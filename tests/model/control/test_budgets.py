"""Who is held for an owner's budget, to what, and on which terms."""

import pytest

from control.model_card import BUSY, Card, backlogged, duty_of, gated, shimless
from gpuwarden.discovery.registry import ANY_CARD
from gpuwarden.model.budget import Budget
from gpuwarden.model.entitlement import Entitlement, Priority
from gpuwarden.model.groups import in_group
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.plan import Finding, Mode
from gpuwarden.model.precedence import resolve
from gpuwarden.model.sample import Counters
from gpuwarden.node.reasons import budget_in_words
from gpuwarden.node.terms import gate_terms, needs_fences, shim_terms

ANN, BEN = 1001, 1002
THIRDS = {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}


def job(uid: int, budget: dict | None = None, **own) -> Entitlement:
    limits = resolve([("run", Limits(**own))], ANY_CARD)
    owner = Owner(uid=uid, name=str(uid))
    return in_group(limits, owner, Budget(**budget or {}), ANY_CARD).entitlement


def all_busy(card: Card, ticks: int = 10, **used: float) -> None:
    busy = {min(card.tenants[name].gated): part for name, part in used.items()}
    for _ in range(ticks):
        card.tick(busy, **{name: backlogged(part) for name, part in used.items()})


def of_each(card: Card, field: str) -> list:
    return [getattr(decision, field) for decision in card.plan.decisions.values()]


@pytest.mark.parametrize(
    "own",
    [{}, {"cores": 90}, {"weight": 99}, {"priority": "high"}, {"policy": "off", "cores": 5}],
    ids=str,
)
def test_a_jobs_own_terms_take_nothing_from_another_person(own):
    card = Card(a=gated("a", job(ANN, **own)), b=gated("b", job(ANN)), c=gated("c", job(BEN)))
    all_busy(card, a=0.25, b=0.25, c=0.5)
    a, b, c = of_each(card, "target")
    assert (a + b, c) == pytest.approx((0.5, 0.5)) and a >= b
    assert of_each(card, "mode") == [Mode.GATE] * 3


@pytest.mark.parametrize("policy", ["off", "elastic"])
@pytest.mark.parametrize("kind", [gated, shimless])
def test_no_policy_of_a_job_lifts_its_owners_cap(kind, policy):
    card = Card(a=kind("a", job(ANN, {"cores": 30}, policy=policy)))
    decision = card.tick({1: 1.0})
    assert decision.mode is not Mode.NONE and decision.target == pytest.approx(0.3)


@pytest.mark.parametrize("budget", [{}, {"weight": 3}, {"cores": 30, "policy": "elastic"}], ids=str)
def test_a_person_is_paused_only_while_another_is_at_work(budget):
    ann = job(ANN, budget, memory="1Gi")
    card = Card(a=shimless("a", ann), b=shimless("b", ann), c=gated("c", job(BEN)))
    for _ in range(10):
        card.tick({1: 0.5, 2: 0.5})
        assert of_each(card, "pause") == [None] * 3
    for _ in range(10):
        card.tick(THIRDS, c=backlogged(1 / 3))
    assert of_each(card, "mode") == [Mode.PAUSE, Mode.PAUSE, Mode.GATE]
    for _ in range(30):
        card.tick({1: 0.5, 2: 0.5})
    assert of_each(card, "pause") == [None] * 3


def test_a_person_alone_is_not_scheduled_but_a_newcomer_is_fenced_at_once():
    card = Card(a=gated("a", job(ANN)), b=shimless("b", job(ANN)))
    card.tick({1: 0.5, 2: 0.5})
    assert of_each(card, "mode") == [Mode.NONE] * 2
    assert not needs_fences(job(ANN), card.plan) and needs_fences(job(BEN), card.plan)


def test_a_card_stays_scheduled_between_a_persons_short_jobs():
    card = Card(a=gated("a", job(ANN)), b=gated("b", job(BEN)))
    del card.tenants["b"]
    assert card.tick({1: 1.0}, a=BUSY).mode is Mode.GATE and card.plan.people == {ANN, BEN}


def test_a_tenant_with_no_budget_competes_beside_people():
    card = Card(a=gated("a", job(ANN)), b=gated("b", job(ANN)), c=gated("c", Entitlement(weight=3)))
    all_busy(card, a=0.125, b=0.125, c=0.75)
    assert of_each(card, "target") == pytest.approx([0.125, 0.125, 0.75], abs=0.01)


def test_jobs_that_nothing_measures_are_held_to_their_part_of_the_budget():
    ann = job(ANN, {"cores": 40})
    card = Card(a=shimless("a", ann, uncredited=True), b=shimless("b", ann, uncredited=True))
    card.tick({})
    assert [pause.duty for pause in of_each(card, "pause")] == pytest.approx([0.2, 0.2])


def test_a_share_beyond_the_budget_is_held_by_that_and_is_not_called_unmet():
    card = Card(a=gated("a", job(ANN, cores=80)), b=gated("b", job(BEN)))
    all_busy(card, 30, a=0.5, b=0.5)
    decision = card.plan.decisions["a"]
    assert Finding.CROWDED_OUT not in decision.findings
    assert (
        budget_in_words(decision) == "held by its owner's budget, which now gives 50 % of the GPU"
    )


def test_a_job_at_its_own_cap_does_not_blame_the_budget():
    card = Card(a=gated("a", job(ANN, cores=10)), b=gated("b", job(ANN)), c=gated("c", job(BEN)))
    all_busy(card, a=0.1, b=0.4, c=0.5)
    assert of_each(card, "budget") == [None, pytest.approx(0.5), pytest.approx(0.5)]


@pytest.mark.parametrize(("each_gets", "is_unmet"), [(0.3, False), (0.15, True)])
def test_a_budgets_share_is_due_to_all_the_jobs_together(each_gets, is_unmet):
    ann = job(ANN, {"cores": 60})
    card = Card(a=gated("a", ann), b=gated("b", ann), c=gated("c", job(BEN)))
    all_busy(card, 30, a=each_gets, b=each_gets, c=1 - 2 * each_gets)
    found = [Finding.CROWDED_OUT in each for each in of_each(card, "findings")]
    assert found == [is_unmet, is_unmet, False]


def test_a_gate_that_hides_its_work_is_judged_by_the_budget():
    card = Card(a=gated("a", job(ANN, {"cores": 20})))
    for _ in range(40):
        card.tick({1: 1.0}, a=Counters(open=1.0))
    assert card.plan.decisions["a"].mode is Mode.PAUSE


def test_shims_with_no_scheduler_together_keep_to_the_budget():
    budget = {"cores": 40}
    jobs = {"a": job(ANN, budget, priority="high"), "b": job(ANN, budget, cores=5)}
    card = Card(**{name: gated(name, each) for name, each in jobs.items()})
    a, b = (shim_terms(each, card.plan.decisions[name]) for name, each in jobs.items())
    assert (a.most, b.most, a.priority) == (0.2, 0.05, Priority.NORMAL)


def test_a_gate_that_competes_with_nobody_still_keeps_to_the_budget():
    ann = job(ANN, {"cores": 40})
    decision = Card(a=gated("a", ann)).plan.decisions["a"]
    assert gate_terms(ann, decision, None, None).limit == 0.4
    assert gate_terms(ann, decision, 0, None).group.limit == 0.4


@pytest.mark.parametrize(("budget", "due"), [({}, 0.46), ({"cores": 50}, 0.5)], ids=str)
def test_a_paused_person_with_no_share_bears_a_part_of_what_a_full_card_loses(budget, due):
    card, busy = Card(a=shimless("a", job(ANN, budget)), b=gated("b", job(BEN))), 0.92
    for _ in range(300):
        got = min(duty_of(card.plan.decisions["a"]), 0.7)
        card.tick({1: got, 2: busy - got}, b=backlogged(busy - got))
    assert got == pytest.approx(due, abs=0.005)


def test_a_neighbours_light_work_takes_no_more_than_itself_from_a_paused_person():
    card = Card(a=shimless("a", job(ANN)), b=gated("b", job(BEN)), c=gated("c", job(1003)))
    for _ in range(300):
        got = min(duty_of(card.plan.decisions["a"]), 0.7)
        rates = {"b": backlogged(0.97 - got), "c": Counters(dense=0.03, open=1.0)}
        card.tick({1: got, 2: 0.97 - got, 3: 0.03}, **rates)
    assert got == pytest.approx(0.485, abs=0.01)
