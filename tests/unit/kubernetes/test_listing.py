from pathlib import Path
from unittest.mock import Mock

from gpuwarden.kubernetes.plugin import Plugin


def test_a_device_never_leaves_the_list_since_the_kubelet_may_be_allocating_it():
    plugin = Plugin("nvidia.com/gpu", Path(), Mock(), Mock())
    plugin.offer({"a": True, "b": True})
    assert plugin.offer({"b": True, "c": True}) == {"a": False, "b": True, "c": True}
    assert plugin.offer({"a": True}) == {"a": True, "b": False, "c": False}
