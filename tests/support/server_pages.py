"""The README and the guides to one server, and which bed runs each of their commands."""

import re

from checkout import CHECKOUT
from manual import Example, examples

README = "README.md"
ONE_SERVER, OPERATING, SERVING = (
    f"docs/guide/{name}.md" for name in ("one-server", "operating", "serving")
)
NOT_RUN = {
    "make test": "It is what runs this test.",
    "sudo python3 -m venv /opt/gpuwarden": "A second build costs too much; see test_wheel.py.",
    "sudo /opt/gpuwarden/bin/pip install .": "The same.",
    "sudo ln -s /opt/gpuwarden/bin/gpuwarden /usr/local/bin/": "It needs that environment.",
}


def commands(page: str, *, as_root: bool) -> list[Example]:
    """Those with `sudo` need the service. All others need only the simulator."""
    return [
        example
        for example in examples(page)
        if example.command not in NOT_RUN and example.command.startswith("sudo ") == as_root
    ]


def config(page: str) -> str:
    return "\n".join(re.findall(r"(?ms)^```toml\n(.*?)^```", (CHECKOUT / page).read_text()))


def substituted(command: str, substitutions: dict[str, str]) -> str:
    for pattern, replacement in substitutions.items():
        command = re.sub(pattern, replacement, command)
    return command
