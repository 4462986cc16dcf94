import re
import sys
from pathlib import Path

import pytest

from gpuwarden.bench.experiment import files
from gpuwarden.bench.experiment.plan import plan
from gpuwarden.bench.loads.loops import arrivals
from gpuwarden.cli.main import main

GOOD = '[[experiment]]\nname = "e"\n[[experiment.tenant]]\nname = "a"\nload = "steady"\n'
SERVING = GOOD.replace("steady", "requests")
COMMAND = GOOD.replace("steady", "command") + 'command = ["job"]\n'
BRIEF = GOOD.replace('"e"', '"e"\nwarm_up_seconds = 0\nsample_seconds = 1')
THRESHOLD = '[[experiment.threshold]]\ntenant = "a"\n'


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    def run(content: bytes, *arguments: str):
        (tmp_path / "e.toml").write_bytes(content)
        monkeypatch.setattr(sys, "argv", ["gpuwarden", "bench", "e.toml", *arguments])
        monkeypatch.chdir(tmp_path)
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code or 0, capsys.readouterr().err

    return run


def example(name):
    file = files.find(name)
    return files.parse_suite(file.read_text(), file)


def test_a_file_from_windows_is_fine(bench):
    assert bench(GOOD.replace("\n", "\r\n").encode("utf-8-sig"), "--show") == (0, "")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("repeats = 2\n" + GOOD, "repeats"),
        ('paths = ["gaet"]\n' + GOOD, "paths: 'gaet'"),
        (GOOD + "coers = 30", "experiment[0].tenant[0].coers"),
        (GOOD + "cores = true", "experiment[0].tenant[0].cores"),
        (GOOD + "rate = 5", "rate means nothing"),
        (GOOD + "swap = true", "swap means nothing"),
        (GOOD + GOOD, "experiment.name"),
        (GOOD + THRESHOLD, "bounds nothing"),
        (GOOD + THRESHOLD + "p99_ms = nan", "threshold[0].p99_ms"),
        (GOOD + THRESHOLD + "share_error = 3", "threshold[0].share_error"),
        (GOOD + '[[peer]]\nname = "x"', "peer[0]"),
        (GOOD.replace('"e"', '"../e"'), "experiment[0].name"),
        ("title = ", "not valid TOML"),
        pytest.param("repeats = " + "9" * 5000, "not valid TOML", id="endless number"),
        ("", "[[experiment]]"),
        (GOOD.replace("[[experiment.tenant]]", "[experiment.tenant]"), "[[experiment.tenant]]"),
        (GOOD.replace("steady", "command") + 'command = "sh job"', "command is a list"),
        (GOOD + THRESHOLD + "overhead = 3", "needs the load tiny"),
        (GOOD + THRESHOLD + "error_rate = 0", "error_rate needs a load of"),
        (SERVING + THRESHOLD + "p999_ms = 9", "needs 1000 samples, and would have 500"),
        (SERVING + "rate = 3\n" + THRESHOLD + "per_token_p99_ms = 9", "would have 90"),
        (SERVING + THRESHOLD + 'paths = ["alone"]\np99_amplification = 2', "other than alone"),
        (COMMAND + "progress = false\n" + THRESHOLD + "p50_ms = 9", "prints its progress"),
        (BRIEF + "cores = 30\n" + THRESHOLD + "settling_seconds = 1", "needs 1.5 s"),
        (GOOD.replace('"e"', '"e"\npaths = ["gaet"]'), "experiment[0].paths: 'gaet'"),
    ],
)
def test_a_bad_file_is_named_in_one_line(bench, text, named):
    code, error = bench(text.encode(), "--simulate")
    assert code == 2 and named in error and error.count("\n") == 1


@pytest.mark.parametrize("flag", [("--paths", "nope"), ("--peer", "x.so"), ("--output", ".")])
def test_a_bad_flag_is_named(bench, flag):
    code, error = bench(GOOD.encode(), "--simulate", *flag)
    assert code == 2 and flag[0] in error


@pytest.mark.parametrize("name", files.example_names())
def test_an_example_runs_the_agents_paths_before_any_other(name):
    for jobs in plan(example(name), {}):
        paths = list(dict.fromkeys(job.path for job in jobs))
        ours = [path for path in ("gate", "pause", "gate-mps") if path in paths]
        assert ours and paths[: len(ours) + 1] == [*ours, "alone"]


@pytest.mark.parametrize("name", [n for n in files.example_names() if n.startswith("compare-")])
def test_a_comparison_visits_every_path_and_its_baseline_in_each_repeat(name):
    suite = files.adjusted(example(name), None, ["hami-core=a.so", "vgpu-manager=b.so"])
    rounds = plan(suite, {})
    assert len(rounds) == suite.repeats
    for repeat, jobs in enumerate(rounds, 1):
        assert {job.repeats for job in jobs} == {(repeat,)}
        paths = {job.path for job in jobs}
        assert paths >= {"alone", "gate", "unmanaged", "mps", "hami-core", "vgpu-manager"}


def requests_in(job):
    return [len(arrivals(1, job.rate(t), job.timing()[2:])) for t in job.tenants if t.serves]


def test_a_model_alone_gets_a_few_requests_in_little_time():
    shared, *others = plan(example("compare-models"), {})[0]
    alone = [job for job in others if job.path == "alone"]
    assert [requests_in(job) for job in alone] == [[10], [6], [6], [6], [6], [6]]
    assert alone[0].seconds < shared.seconds / 10


@pytest.mark.parametrize("name", ["compare-latency", "compare-models"])
def test_a_comparison_of_servers_has_enough_requests_for_a_p99(name):
    assert sum(requests_in(plan(example(name), {})[0][0])) >= 1000


def test_a_server_has_the_same_spans_on_every_path():
    jobs = [job for job in plan(example("side-by-side"), {})[0] if job.tenants[0].serves]
    assert len(jobs) == 8 and len({job.timing() for job in jobs}) == 1


def test_an_experiment_can_narrow_the_paths():
    suite = files.parse_suite(GOOD.replace('"e"', '"e"\npaths = ["mps"]'), Path("e.toml"))
    assert [job.path for job in plan(suite, {})[0]] == ["alone", "mps"]


def test_the_manuals_example_is_valid():
    manual = (Path(__file__).parents[3] / "docs/guide/bench.md").read_text()
    suite = files.parse_suite("".join(re.findall(r"```toml(.*?)```", manual, re.S)), Path("e.toml"))
    assert suite.experiment[0].threshold and suite.peer[0].name in suite.paths


def test_arrivals_depend_only_on_the_seed():
    moments = arrivals(1, 50, [1, 2])
    assert moments == arrivals(1, 50, [1, 2]) == sorted(moments) != arrivals(2, 50, [1, 2])
    assert sum(1 <= each < 3 for each in moments) == 100


def test_a_library_may_be_at_home_or_a_broken_link(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (loop := tmp_path / "loop.so").symlink_to("loop.so")
    suite = files.adjusted(example("default"), None, ["hami-core=~/loop.so"])
    assert suite.peers()["hami-core"].library == str(loop)
