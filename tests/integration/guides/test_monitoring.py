"""The commands of the guide to monitoring."""

import os
import subprocess
import sys
from pathlib import Path

from manual import examples
from waiting import eventually

NOT_RUN = {"docker compose up -d": "it pulls images"}


def test_its_commands_print_what_it_shows(rig, tmp_path):
    port = rig.port()
    rig.start_agent(config=f"prometheus = {{ port = {port} }}")
    eventually(lambda: "gpuwarden_gpu_readable" in rig.client.text("/metrics"))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    options = {"env": rig.environment | {"PATH": path, "no_proxy": "*"}, "text": True}
    folder, shown = tmp_path, examples("docs/guide/monitoring.md")
    assert NOT_RUN.keys() < {example.command for example in shown}
    for example in shown:
        if example.command.startswith("cd "):
            folder /= example.command.removeprefix("cd ")
        elif example.command not in NOT_RUN:
            command = ["bash", "-c", example.command.replace(":9394", f":{port}")]
            example.check(subprocess.check_output(command, cwd=folder, **options))
    assert (folder / "prometheus/alerts.yaml").is_file()
    user, password = (folder / "token").read_text().split(":")
    assert user == "agent" and f"AGENT_PASSWORD={password}" in (folder / ".env").read_text()
