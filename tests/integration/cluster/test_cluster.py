"""Pods on a real cluster, with the chart's DaemonSet as the agent.

The tests are gathered in one file, so that there is one cluster, and run in the order of these
imports. Those that want the same settings are kept together, since each change restarts the agent.
"""

# ruff: noqa: F403, I001
import pytest

from integration.cluster.cases_guide import *
from integration.cluster.cases_dialects import *
from integration.cluster.cases_handover import *
from integration.cluster.cases_bound import *
from integration.cluster.cases_pods import *
from integration.cluster.cases_settings import *
from integration.cluster.cases_control_plane import *
from integration.cluster.cases_dra import *

# The first test also waits for the cluster, and the last for its end.
pytestmark = pytest.mark.timeout(300)
