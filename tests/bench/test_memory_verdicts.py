import pytest

from gpuwarden.bench import memory_verdicts as judge
from gpuwarden.bench import report, verdicts
from gpuwarden.bench.memory_verdicts import Churn, Timings
from gpuwarden.bench.memory_watch import Peak
from gpuwarden.bench.processes import BenchError, UnavailableError
from gpuwarden.bench.series import Utilisation
from gpuwarden.bench.verdicts import Usage

CAP = 20000


def churn(peak=CAP, floor=None, **changes):
    seen = Churn(Peak(peak, 3, 9), [True, True], True, True, True)
    return judge.churn("torch", CAP, seen._replace(**changes), floor)


def probe(outcomes, unharmed=True):
    return judge.probe("graph", {"over": "refused"}, outcomes, {}, {"not killed": unharmed})


def held(work, gated=True, same=True):
    usage = Usage(work, Utilisation(30, 0), Utilisation(30, 0))
    return judge.held("JAX", 30, usage, 99, gated, same)


def pair(shim, differ=True, capped=True):
    return judge.pair_cost("pair", Timings([shim, shim, 9e9], [1000] * 3, differ), capped)


def start(added_ms, differ=True):
    return judge.start_cost("start", Timings([240e6 + added_ms * 1e6], [240e6], differ))


JUST_MET = [
    judge.card_size(CAP, {"NVML v1": CAP, "nvidia-smi": 20000.0}),
    judge.most(CAP, 518, 19418, 19936),
    judge.most(CAP, 518, 19546, 20064),
    churn(20064),
    churn(19872),
    churn(right_allocator=None),
    churn(15000, floor=15000),
    judge.preallocation("JAX", CAP, 15000),
    judge.preallocation("JAX", CAP, 16000),
    probe({"over": "refused", "event": "probed"}),
    judge.same_results("JAX", "ab", "ab", True, {"on the GPU": True}),
    held(28),
    held(32),
    pair(1050),
    start(20),
]

JUST_MISSED = [
    judge.card_size(CAP, {"NVML v1": CAP, "nvidia-smi": 20001}),
    judge.card_size(CAP, {"NVML v1": CAP, "nvidia-smi": None}),
    judge.most(CAP, 518, 19417, 19935),
    judge.most(CAP, 518, 19547, 20000),
    judge.most(CAP, 518, 19482, 20065),
    judge.most(CAP, None, 20000, 20000),
    judge.most(CAP, 518, 19482, None),
    churn(20065),
    churn(19871),
    churn(None),
    churn(14999, floor=15000),
    churn(refused=[True, False]),
    churn(refused=[]),
    churn(usable=False),
    churn(right_allocator=False),
    churn(unharmed=False),
    judge.preallocation("JAX", CAP, 14999),
    judge.preallocation("JAX", CAP, 16001),
    judge.preallocation("JAX", CAP, None),
    probe({"over": "granted"}),
    probe({}),
    probe({"over": "refused"}, unharmed=False),
    judge.same_results("JAX", "ab", "ac", True, {}),
    judge.same_results("JAX", "", "", True, {}),
    judge.same_results("JAX", "ab", "ab", False, {}),
    judge.same_results("JAX", "ab", "ab", True, {"on the GPU": False}),
    held(27.9),
    held(32.1),
    held(30, gated=False),
    held(30, same=False),
    pair(1051),
    pair(1000, differ=False),
    pair(1000, capped=False),
    start(20.1),
    start(0, differ=False),
]


@pytest.mark.parametrize("row", JUST_MET, ids=lambda row: row.subject)
def test_a_figure_on_its_threshold_meets_it(row):
    assert row.verdict == "met"


@pytest.mark.parametrize("row", JUST_MISSED, ids=lambda row: row.subject)
def test_one_figure_past_its_threshold_or_unknown_misses(row):
    assert row.verdict == "missed"


def test_a_missed_probe_says_what_happened_instead():
    assert report.outcome(probe({"over": "granted"})) == "missed: over: refused (was granted)"


def test_a_framework_that_is_not_installed_does_not_fail_the_run_but_a_broken_one_does():
    absent = verdicts.unmeasured("frameworks", "JAX", UnavailableError("jax is not installed"))
    assert (report.outcome(absent), absent.failed) == ("unavailable: jax is not installed", False)
    assert verdicts.unmeasured("frameworks", "JAX", BenchError("it died")).failed


@pytest.mark.parametrize(
    ("shim", "differ", "as_meant", "verdict"),
    [
        (2150, True, True, "met"),
        (2151, True, True, "missed"),
        (2000, False, True, "missed"),
        (2000, True, False, "missed"),
    ],
)
def test_a_launch_may_cost_150_ns_more(shim, differ, as_meant, verdict):
    timings = Timings([shim, shim, 9e9], [2000] * 3, differ)
    assert judge.launch_cost("launch", timings, as_meant).verdict == verdict
