"""The commands of the README and the guides to one server. test_service.py runs those of root."""

import shlex
import subprocess
import sys

import pytest

from manual import Example
from memory.swapping import CARD
from needs import need_root
from rig import GPUWARDEN, Rig
from server_pages import ONE_SERVER, OPERATING, README, SERVING, commands, config, substituted
from waiting import eventually

PYTHON = shlex.quote(sys.executable)
SUBSTITUTIONS = {
    "^make demo": "gpuwarden demo --simulate --seconds 3",  # Its recipe, without the build.
    r"python (train|tune)\.py": f"{PYTHON} -uc 'import programs; programs.busy(5_000_000)'",
    r"python serve\.py": f"{PYTHON} -um gpuwarden.load.model_server 6 8",
    "python -c": f"{PYTHON} -c",
    "import torch": "import programs",
    r"torch\.cuda\.mem_get_info\(\)": "programs.open_gpu()[0].memory_info()",
    "^gpuwarden": shlex.join(GPUWARDEN),
}
# The simulator keeps every swapped byte in the host's memory.
SCALED_DOWN = {r"(\d)Gi": r"\1Mi"}


def start(rig: Rig, words: list[str]) -> None:
    job = rig.popen(words)
    print(file=job.stdin, flush=True)  # A model loads at its first request.
    assert job.stdout.readline(), job.stderr.read()
    name = words[words.index("--name") + 1]
    eventually(lambda: rig.use(name).get("usage") is not None)


def run(rig: Rig, words: list[str], example: Example) -> None:
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = rig.environment | {"COLUMNS": "200"}
    done = subprocess.run(words, env=environment, text=True, timeout=60, **streams)
    example.check(done.stdout)
    assert done.returncode == example.shown.startswith("gpuwarden: "), done.stdout


def run_until_it_shows(rig: Rig, words: list[str], example: Example) -> None:
    """A tenant's state takes a moment to settle."""
    failures = []

    def shows() -> bool:
        try:
            run(rig, words, example)
        except AssertionError as failure:
            failures.append(failure)
            return False
        return True

    eventually(shows, 20, every=1.5, explain=failures.pop)


@pytest.mark.parametrize("page", [README, ONE_SERVER, OPERATING, SERVING])
def test_the_commands_print_what_the_page_shows(rig, page):
    need_root()  # The pages show root's tenants, for which `status` has no column of owners.
    if page == SERVING:
        rig.start_agent(config=config(page), gpus=[CARD])
    else:
        rig.start_agent()
    sizes = SCALED_DOWN if page == SERVING else {}
    examples = commands(page, as_root=False)
    assert examples
    for written in examples:
        example = Example(written.command, substituted(written.shown, sizes))
        words = shlex.split(substituted(example.command, SUBSTITUTIONS | sizes))
        if words[-1] == "&":
            start(rig, words[:-1])
        elif example.command.startswith(("gpuwarden status", "gpuwarden top")):
            run_until_it_shows(rig, words, example)
        else:
            run(rig, words, example)
