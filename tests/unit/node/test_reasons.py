import pytest

from gpuwarden.model.entitlement import Entitlement, Policy
from gpuwarden.model.plan import Decision, Finding, Mode
from gpuwarden.node.reasons import REMARKS, share_in_words

ELASTIC = Entitlement(0.3, Policy.ELASTIC, ceiling=0.8)


@pytest.mark.parametrize(
    ("entitlement", "usage", "target", "throttled", "words"),
    [
        (Entitlement(0.3), 0.35, 0.3, True, "held to its share"),
        (ELASTIC, 0.1, 0.8, False, "within its share"),
        (ELASTIC, 0.3, 0.3, True, "held to its share while others are busy"),
        (ELASTIC, 0.6, 0.6, True, "borrowing idle time beyond its share"),
        (ELASTIC, 0.8, 0.8, True, "held to its ceiling"),
        (Entitlement(weight=2), 0.6, 0.6, True, "held to its part by weight"),
        (Entitlement(), 0.4, 0.4, True, "held to the time that other tenants leave"),
        (Entitlement(), None, None, False, "no limit on its share"),
    ],
)
def test_what_holds_a_tenant_is_named(entitlement, usage, target, throttled, words):
    decision = Decision(Mode.GATE, usage, throttled=throttled, target=target)
    assert share_in_words(entitlement, decision) == words


def test_every_finding_has_its_words():
    names_a_neighbour = {Finding.CROWDED_OUT, Finding.PRIORITY_UNMET}
    assert REMARKS.keys() == set(Finding) - names_a_neighbour
