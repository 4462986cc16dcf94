"""How tests/gpu judges its figures. No GPU is needed for that."""

import json
from math import inf

import pytest

from gpuwarden.bench.results.records import Answer, Trace
from gpuwarden.bench.results.series import Window
from measuring import derived, targets
from measuring.record import Record
from measuring.targets import missed

CAP = 20000
MULTIPLES = [
    f"p{rank} {kind}, times" for rank in (50, 99) for kind in ("from arrival", "in service")
]
P99 = MULTIPLES[2:]
CHURNED = ["refused in every round", "usable afterwards", "not killed"]
COMPARED = "with and without the shim"
GATE = {"work": (27, 33), "utilisation": (29, 31), "deviation": (-inf, 1)}
# Each set of targets, the ends of each figure's range, and what must be true.
STATED = {
    "gate": (targets.gate(30), GATE, []),
    "contained": (targets.contained(30), GATE, ["on the gate", "pid 1, not root", "no LD_PRELOAD"]),
    "settle": (targets.settle(30), {"work": (27, 33), "utilisation": (27, 33)}, []),
    "pause": (targets.pause(30), {"work": (28, 32), "utilisation": (28, 32)}, []),
    "pair": (targets.pair({"deep": 60}), {"deep's work": (58, 62)}, []),
    "tiny": (targets.TINY, {"work": (95, inf)}, []),
    "unlimited": (
        targets.UNLIMITED,
        {"work": (99, inf)},
        ["same losses", "shim in the tenant only"],
    ),
    "weights": (targets.WEIGHTS, {"ratio": (1.9, 2.1), "sum": (96, inf)}, []),
    "borrowing": (targets.BORROWING, {"work": (97, inf)}, []),
    "crowd": (targets.crowd(5), {"least work": (4, 6), "most work": (4, 6)}, []),
    "mps": (
        targets.under_mps(30),
        {"work": (27, 33), "reported less work": (-3, 3)},
        ["on the gate"],
    ),
    "mps server": (
        targets.MPS_SERVER,
        {},
        ["server alive", "server never signalled", "every tenant its client"],
    ),
    "serve": (
        targets.CAPPED,
        dict.fromkeys(P99, (-inf, 1.1)) | {"unanswered": (-inf, 0)},
        ["on the gate"],
    ),
    "alone": ({"tiny": targets.alone(60, fill=33)}, {"tiny": (32, 34)}, []),
    "first second": ({"copy": targets.first_second(40)}, {"copy": (39, 51)}, []),
    "equal weights": (
        targets.equal_weights({"tune": 61, "bursty": 33}, 97),
        {"tune": (49, inf), "bursty": (32, inf), "sum": (97, inf)},
        ["unmanaged was not gated"],
    ),
    "shares": (targets.shares({"tune": {"cores": 45}}, 2), {"tune": (43, 47)}, []),
    "lending": (
        targets.lending(20),
        {"lent, ms": (-inf, 5), "back, ms": (-inf, 21), "borrower's time in rests": (90, inf)},
        [],
    ),
    "serve first": (
        targets.serve_first(None),
        {
            "p50, times": (-inf, 1.05),
            "p99 over the floor, ms": (-inf, 0.5),
            "train's work": (65, inf),
            "unanswered": (-inf, 0),
        },
        [],
    ),
    "mix": (
        targets.mix({"tune": 50, "deep": 20}),
        {"tune": (47.5, 52.5), "deep": (17.5, 22.5), "busy": (65, inf)},
        [],
    ),
    "fault": (
        targets.FAULT,
        {"longest stall, s": (-inf, 2)},
        ["held before", "same results", "scheduler is back"],
    ),
    "largest": (
        targets.largest_allocation(CAP),
        {"with the context, MiB": (19936, 20064), "host sees, MiB": (-inf, 20064)},
        ["not killed"],
    ),
    "churn": (targets.churn(CAP, False), {"peak, MiB": (19872, 20064)}, CHURNED),
    "preallocation": (
        targets.churn(CAP, True),
        {"peak, MiB": (15000, 20064), "at first, MiB": (15000, 16000)},
        CHURNED,
    ),
    "framework": (
        targets.framework(30),
        {"work": (28, 32)},
        ["same results", "same results while held", "shim in the tenant only", "on the gate"],
    ),
    "overrun": (
        targets.OVERRUN,
        {"signalled, ms": (-inf, 300), "dead, ms": (-inf, inf)},
        ["neighbour working"],
    ),
    "launch": (
        targets.LAUNCH_COST,
        {"added, ns": (-inf, 150)},
        [COMPARED, "on the gate only with a share"],
    ),
    "allocation": (targets.ALLOCATION_COST, {"added, %": (-inf, 5)}, [COMPARED, "under a cap"]),
    "start": (targets.START_COST, {"added, ns": (-inf, 20e6)}, [COMPARED]),
    "footprint": (targets.FOOTPRINT, {"CPU, % of a core": (-inf, 3), "RSS, MiB": (-inf, 100)}, []),
}


@pytest.mark.parametrize(("wanted", "ends", "facts"), STATED.values(), ids=STATED)
def test_a_figure_meets_its_threshold_and_misses_past_it_or_unknown(wanted, ends, facts):
    good = {name: low for name, (low, _) in ends.items()} | dict.fromkeys(facts, True)
    assert missed(good, wanted) == [] and missed({}, wanted) == list(wanted)
    for name, (low, high) in ends.items():
        assert missed(good | {name: high}, wanted) == []
        for bad in {None, low - 0.01, high + 0.01} - {inf, -inf}:
            assert missed(good | {name: bad}, wanted) == [name]
    for name in facts:
        assert missed(good | {name: False}, wanted) == [name]


@pytest.mark.parametrize(
    ("light", "heavy", "misses"),
    [(32, 64, []), (32, 63.9, ["sum"]), (66, 33, ["ratio"]), (0, 99, ["ratio"])],
)
def test_weights_are_judged_by_the_ratio_and_the_sum(light, heavy, misses):
    assert missed(derived.division(light, heavy), targets.WEIGHTS) == misses


@pytest.mark.parametrize(
    ("last_stopped", "gated", "paused", "is_met"),
    [
        pytest.param(1.9, [0.1, 3], [0.1, 2, 3], True, id="just in time"),
        pytest.param(2.1, [0.1, 3], [0.1, 3], False, id="stopped again"),
        pytest.param(1, [0.1, 3], [0.1, 2.1], False, id="resumed but stuck"),
        pytest.param(0, [], [0.1, 3], False, id="gate stays shut"),
        pytest.param(0, [0.1], [0.1, 3], False, id="gate shuts later"),
    ],
)
def test_recovery_is_work_that_lasts(last_stopped, gated, paused, is_met):
    assert (not missed(derived.recovery(last_stopped, gated, paused), targets.CRASH)) == is_met


def test_trials_are_reported_by_the_worst_and_unknown_if_one_is():
    assert derived.worst([100, 300]) == 300
    assert derived.worst([100, None]) is derived.mean([30, None]) is None


def test_a_cost_is_that_of_the_median_round():
    figures = derived.added_cost([1050, 1050, 9e9], [1000] * 3)
    assert (figures["added, ns"], figures["added, %"]) == (50, 5)


def served(*times):
    answers = [Answer(arrived=arrived, tokens=tokens) for arrived, *tokens in times]
    return Trace(unit="requests", answers=answers)


def test_in_service_leaves_out_the_wait_behind_an_earlier_request():
    figures = derived.latency_ms(served((0, 3), (1, 4)), Window(1, 2))
    assert (figures["p99 from arrival"], figures["p99 in service"]) == (3000, 1000)


def test_latency_is_a_multiple_of_that_alone_and_a_lost_request_misses():
    def figures(trace):
        return derived.against_alone(trace, served((0, 1), (2, 3)), Window(0, 9))

    assert [figures(served((0, 1), (2, 5)))[name] for name in MULTIPLES] == [1, 1, 3, 3]
    assert {*P99, "unanswered"} < set(missed(figures(served((0, 1), (2,))), targets.CAPPED))
    assert set(P99) < set(missed(figures(served()), targets.CAPPED))


def test_figures_are_printed_and_saved_whether_met_missed_or_unknown(tmp_path, capsys):
    record = Record(tmp_path / "results.json", {"simulated": False, "GPU": "H100"})
    figures = {"work": 40.0, "utilisation": 30.0}
    assert record.add("gate", figures, targets.gate(30)) == ["work", "deviation"]
    assert record.add("unmanaged", {"p99": inf}, {}) == []
    printed = capsys.readouterr().out
    assert "work: 40.00  (MISSED: 27 to 33)" in printed and "deviation: unknown  (MISSED" in printed
    assert "utilisation: 30.00  (met" in printed
    saved = json.loads((tmp_path / "results.json").read_text())
    assert saved["GPU"] == "H100"
    assert [(row["verdict"], row["figures"]) for row in saved["rows"]] == [
        ("missed", figures | {"deviation": None}),
        (None, {"p99": "never"}),
    ]
