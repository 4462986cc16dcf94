"""The loads of `gpuwarden load`, and those that are shaped like real programs."""

from itertools import pairwise

import pytest

from gpuwarden.load import run_load
from share import loads
from sim.harness import finish
from waiting import eventually


def report_often(kind):
    run_load(kind, 0.5, print, interval=0.05)


@pytest.mark.parametrize("kind", ["steady", "deep", "graph"])
def test_reported_work_is_fine_grained_and_true(simulator, clients, kind):
    process = clients.start(report_often, kind)
    reports = [tuple(map(float, line.split())) for line in finish(process).splitlines()]

    seconds, work = reports[-1]
    assert seconds >= 0.5
    assert 0.05 < work <= simulator.busy_seconds(pid=process.pid) < work + 0.31
    assert len({work for _, work in reports}) >= 5
    for (earlier, work_before), (later, work_after) in pairwise(reports):
        assert work_after - work_before < later - earlier + 0.1


def test_no_device_is_a_user_error(clients):
    errors = clients.start(report_often, "steady", CUDA_VISIBLE_DEVICES="").communicate()[1]
    assert "UserError: CUDA found no usable GPU" in errors


@pytest.mark.parametrize("name", [load.__name__ for load in loads.SHAPED])
def test_a_shaped_load_counts_the_work_that_the_card_did(simulator, clients, tmp_path, name):
    counter = loads.Counter(tmp_path / "work")
    process = clients.start_ready(loads.run, name, counter.path)
    eventually(lambda: counter.seconds() > 0.3)
    process.kill()
    process.wait()
    longest_step = 0.15
    assert 0 <= simulator.busy_seconds() - counter.seconds() < longest_step + 0.001
