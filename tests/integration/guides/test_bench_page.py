"""The commands of docs/guide/bench.md."""

import subprocess
import sys
from typing import get_args

import manual
from checkout import CHECKOUT
from gpuwarden.bench.experiment.spec import Load, Threshold

PAGE = "docs/guide/bench.md"
# The default example takes minutes, so the run gets a short one and a single path.
SUBSTITUTIONS = {
    "gpuwarden bench --simulate": "gpuwarden bench short.toml --paths unmanaged --simulate",
    "gpuwarden": f"{sys.executable} -m gpuwarden",
}
SHORT = """
[[experiment]]
name = "share"
rest_seconds = 0
warm_up_seconds = 0
sample_seconds = 0.2
tenant = [{ name = "steady", load = "steady" }]
threshold = [{ tenant = "steady", paths = ["unmanaged"], throughput_lost = 100 }]
"""


def test_the_commands_print_what_the_page_shows(tmp_path):
    (tmp_path / "short.toml").write_text(SHORT)
    for example in manual.examples(PAGE):
        command = example.command
        for shown, run in SUBSTITUTIONS.items():
            command = command.replace(shown, run)
        done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        example.check(done.stdout)
    assert (tmp_path / "results/summary.json").exists()


def test_every_load_and_threshold_is_named():
    page = (CHECKOUT / PAGE).read_text()
    names = {*get_args(Load), *Threshold.model_fields} - {"tenant"}
    assert not {name for name in names if f"`{name}`" not in page}
