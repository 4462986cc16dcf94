"""Which XIDs take a card off offer, and what brings it back."""

from unittest.mock import Mock

import pytest

from gpuwarden.config.sections import KubernetesSettings
from gpuwarden.kubernetes.card_health import CLEAR, CardHealth
from gpuwarden.kubernetes.node_object import NodeObject


class Card:
    def __init__(self, **settings) -> None:
        self.node = NodeObject()
        self.health = CardHealth(KubernetesSettings(**settings).ignored_xids, self.node, Mock())

    def at(self, now: float, *xids: int, is_readable: bool = True) -> str | None:
        return self.health.fault("GPU-a", set(xids), now, is_readable=is_readable)

    def annotate(self, value: str | None) -> None:
        self.node.put({"metadata": {"annotations": {CLEAR: value} if value else None}})


def test_only_the_xids_that_nvidias_plugin_ignores_leave_a_card_healthy():
    assert [xid for xid in range(1, 200) if not Card().at(0, xid)] == [13, 31, 43, 45, 68, 109]
    assert Card(ignored_xids=[94]).at(0, 94, 109) == "it reported XID 109"


def test_a_contained_error_passes_after_five_quiet_minutes():
    card = Card()
    assert card.at(0, 94) and card.at(200, 94) and card.at(499)
    assert card.at(499, is_readable=False) and card.at(798, 13)
    assert card.at(799) is None


@pytest.mark.parametrize("xid", [48, 79, 95, 119, 999])
def test_any_other_waits_for_the_operator(xid):
    card = Card()
    assert card.at(0, xid, 63)
    card.annotate("from before the agent started")
    assert card.at(1e6) == f"it reported XID {xid}"
    card.annotate(None)
    assert card.at(1e6)
    card.annotate("now")
    assert card.at(1e6) is None
    assert card.at(1e6, xid) and card.at(2e6)
