import json

import pytest

from gpuwarden.bench import report, verdicts
from gpuwarden.bench.series import Utilisation
from gpuwarden.bench.verdicts import Overrun, Row, Usage


def usage(work, mean=30.0, deviation=0.0):
    return Usage(work, Utilisation(mean, deviation), smi=Utilisation(77.0, 7.0))


def overrun(*trials):
    return verdicts.overrun([Overrun(50, 150, True), *trials], "train", 60)


JUST_MET = [
    verdicts.gate("train", 30, usage(33, 29, 1)),
    verdicts.settle("start", 30, usage(27, 33, None)),
    verdicts.pause("deep", 30, usage(32, 28, 10)),
    verdicts.pair("deep", 60, usage(58, 90)),
    verdicts.tiny("tiny", 30, usage(95), {}),
    verdicts.unlimited(usage(99), {}, [7.0], [7.0], preloaded=True),
    overrun(Overrun(300, 500, True)),
    verdicts.crash("kill", 1.9, gated=[0.1, 3], paused=[0.1, 2, 3]),
    verdicts.footprint("gate", 3, 100),
]

JUST_MISSED = [
    verdicts.gate("train", 30, usage(33.1)),
    verdicts.gate("train", 30, usage(30, 28.9)),
    verdicts.gate("train", 30, usage(30, 30, 1.1)),
    verdicts.gate("train", 30, usage(30, None)),
    verdicts.gate("train", 30, usage(30, 30, None)),
    verdicts.settle("start", 30, usage(26.9)),
    verdicts.settle("start", 30, usage(30, 33.1)),
    verdicts.pause("deep", 30, usage(32.1)),
    verdicts.pause("deep", 30, usage(30, 27.9)),
    verdicts.pair("deep", 60, usage(57.9)),
    verdicts.tiny("tiny", 30, usage(94.9), {}),
    verdicts.unlimited(usage(98.9), {}, [7.0], [7.0], preloaded=True),
    verdicts.unlimited(usage(100), {}, [7.0], [7.0000001], preloaded=True),
    verdicts.unlimited(usage(100), {}, [], [], preloaded=True),
    verdicts.unlimited(usage(100), {}, [7.0], [7.0], preloaded=False),
    overrun(Overrun(301, 500, True)),
    overrun(Overrun(None, 500, True)),
    overrun(Overrun(50, None, True)),
    overrun(Overrun(50, 150, False)),
    verdicts.crash("stopped again", 2.1, gated=[0.1, 3], paused=[0.1, 3]),
    verdicts.crash("resumed but stuck", 1, gated=[0.1, 3], paused=[0.1, 2.1]),
    verdicts.crash("gate stays shut", 0, gated=[], paused=[0.1, 3]),
    verdicts.crash("gate shuts later", 0, gated=[0.1], paused=[0.1, 3]),
    verdicts.footprint("gate", 3.1, 100),
    verdicts.footprint("gate", 3, 100.1),
]


@pytest.mark.parametrize("row", JUST_MET, ids=lambda row: row.case)
def test_a_figure_on_its_threshold_meets_it(row):
    assert (row.verdict, row.failed) == ("met", False)


@pytest.mark.parametrize("row", JUST_MISSED, ids=lambda row: row.case)
def test_one_figure_past_its_threshold_or_unknown_misses(row):
    assert (row.verdict, row.failed) == ("missed", True)


def test_an_error_fails_the_run_and_a_row_with_no_target_does_not():
    assert Row("gate", "train", error="it died").failed
    assert not Row("peer", "graph", usage(99.7)).failed


def test_results_name_the_card_and_the_missed_target(tmp_path):
    rows = [verdicts.gate("deep", 30, usage(40.0)), Row("pair", "both", error="a | b\nc")]
    report.write_results(tmp_path, {"card": "H100", "driver": "580", "torch": "2.11"}, rows)
    lines = (tmp_path / "results.md").read_text().splitlines()
    assert lines[0] == "H100, driver 580, PyTorch 2.11"
    assert lines[4].startswith("| gate | deep at 30 | 40.00 | 30.00 | 0.00 | 77.00 | 7.00 |")
    assert lines[4].endswith("| missed: work ±3 |")
    assert lines[5].endswith(r"| error: a \| b c |")
    saved = json.loads((tmp_path / "results.json").read_text())
    assert [row["verdict"] for row in saved["rows"]] == ["missed", "error"]


def test_oversized_raw_data_loses_only_status_records(tmp_path):
    report.write_raw(tmp_path, {"windows": [1, 2], "status": list(range(8))}, max_bytes=38)
    saved = json.loads((tmp_path / "raw.json").read_text())
    assert saved == {"windows": [1, 2], "status": [0, 2, 4, 6]}
