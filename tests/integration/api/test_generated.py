"""schemathesis against a real agent. SCHEMATHESIS_ARGS adds options, for a longer run."""

import os
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

from gpuwarden.sim import SimulatedGpu
from programs import allocator
from waiting import eventually

HOOKS = Path(__file__).with_name("generated_hooks.py")


def test_answers_agree_with_the_document(rig, tmp_path):
    token, port = secrets.token_hex(16), rig.port()
    rig.start_agent(config=f'[api]\nport = {port}\ntoken = "{token}"\n', gpus=[SimulatedGpu()] * 2)
    rig.run("--name job --cores 30 --memory 8Gi", allocator)
    eventually(lambda: rig.use("job"))
    command = [sys.executable, "-m", "schemathesis.cli", "run"]
    command += [f"http://127.0.0.1:{port}/openapi.json", "-H", f"Authorization: Bearer {token}"]
    command += ["--checks=all", "--seed=1", "--max-examples=10", "--no-color"]
    # DELETE drops an override, and a later PATCH rightly makes a new one.
    command += ["--exclude-checks=use_after_free"]
    command += ["--exclude-path=/v1/runs/{tenant}"]  # It would end the job that the rest need.
    command += shlex.split(os.environ.get("SCHEMATHESIS_ARGS", ""))
    environment = {"NO_PROXY": "*", "SCHEMATHESIS_HOOKS": str(HOOKS)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert rig.events("limits_changed") and rig.events("gpu_changed")  # It got past the 404s.
