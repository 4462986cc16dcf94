"""The package works once it is installed, with nothing from the checkout."""

import json
import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

from checkout import CHECKOUT
from needs import missing, need_program


@pytest.mark.timeout(600)
def test_a_wheel_built_from_git_runs_the_demo(tmp_path):
    if not (CHECKOUT / ".git").exists():
        missing("a git checkout")
    need_program("git")
    # The build is polite to the tests beside it, which keep time.
    pip = ["nice", sys.executable, "-m", "pip", "--quiet"]
    # The build's requirements are installed here already, and Zig has its cache for this copy.
    build = ["wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path]
    tools = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run([*pip, *build, f"git+file://{CHECKOUT}"], env=tools, check=True)
    (wheel,) = tmp_path.glob("gpuwarden-*-py3-none-*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", wheel], check=True)
    # This lends the dependencies but not the checkout, which only a .pth file there names.
    environment = {"PATH": os.defpath, "PYTHONPATH": site.getsitepackages()[0]}
    demo = [tmp_path / "venv/bin/gpuwarden", "demo", "--simulate", "--json", "--seconds", "6"]
    result = json.loads(subprocess.check_output(demo, env=environment, cwd=tmp_path))
    assert result["simulated"]
    subprocess.run([demo[0], "dashboards", "stack"], env=environment, cwd=tmp_path, check=True)
    assert (tmp_path / "stack/dashboards/fleet.json").is_file()
    assert (tmp_path / "stack/compose.yaml").is_file()
    assert [t["measured"] for t in result["tenants"]] == pytest.approx([30, 60], abs=10)
