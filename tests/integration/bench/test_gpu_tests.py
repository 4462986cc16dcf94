"""tests/gpu, on the simulator, so that it does not rot where there is no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path


def run_checks(folder, selection):
    command = [sys.executable, "-m", "pytest", Path(__file__).parents[2] / "gpu", "--simulate"]
    command += [f"--output={folder}", "-k", selection]
    without_plugins = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=without_plugins, capture_output=True, text=True)
    assert "1 skipped" in done.stdout, done.stdout + done.stderr
    saved = json.loads((folder / "results.json").read_text())
    verdicts = {row["verdict"] for row in saved["rows"]}
    assert saved["simulated"] and "error" not in verdicts, done.stdout
    assert done.returncode == ("missed" in verdicts)
    return done.stdout, saved["rows"]


def test_they_stand_alone_and_save_what_they_measure(tmp_path):
    printed, (row,) = run_checks(tmp_path, "(settle and deep and 30) or (allocators and cupy)")
    assert "needs cupy" in printed and row["figures"]["work"] > 0


def test_the_schedulers_checks_start_only_the_workers_that_they_need(tmp_path):
    selection = "(test_1_ and (deep-30 or green)) or (test_5_lending and elastic)"
    printed, (alone, held, lending) = run_checks(tmp_path, selection)
    assert "3 workers started" in printed
    assert 0 < held["figures"]["deep"] < alone["figures"]["fills"]
    assert held["scene"]["status"]["deep"]["enforcement"] == "gate"
    assert lending["figures"]["usually lent, ms"] > 0 < lending["figures"]["usually back, ms"]


def test_the_checks_of_swap_push_a_program_out_while_it_rests_and_while_it_works(tmp_path):
    printed, (row,) = run_checks(tmp_path, "test_5_same_results and (pointers or jax)")
    assert row["verdict"] == "met", printed
