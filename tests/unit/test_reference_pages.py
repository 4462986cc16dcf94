"""The reference lists every key, command and route as the code has them. See `make docs`."""

import re
import runpy

import pytest
from typer.main import get_command

from checkout import CHECKOUT
from gpuwarden.api import openapi
from gpuwarden.cli.main import app
from gpuwarden.config import Config
from gpuwarden.node.reload import LIVE_SECTIONS

current = runpy.run_path(str(CHECKOUT / "docs/reference_lists.py"))["current"]
CONFIGURATION, COMMANDS, API = (
    (CHECKOUT / f"docs/reference/{name}.md").read_text()
    for name in ("configuration", "commands", "api")
)


@pytest.mark.parametrize("page", [CONFIGURATION, COMMANDS, API], ids=["keys", "commands", "api"])
def test_the_lists_are_current(page):
    assert current(page) == page


def test_every_section_is_listed_and_those_that_reload_come_first():
    sections = re.findall(r"<!--keys:(\w+)-->", CONFIGURATION)
    assert sorted(sections) == sorted(Config.model_fields)
    assert set(sections[: sections.index("node") + 1]) == set(LIVE_SECTIONS)


def test_a_missing_key_a_key_that_has_gone_and_an_old_default_are_noticed():
    with pytest.raises(ValueError, match="add a line for swap_space"):
        current("<!--keys:node-->\n")
    with pytest.raises(ValueError, match="no key old"):
        current("<!--keys:node-->\n- `old`, `swap_space`: Text.\n")
    stale = "<!--keys:node-->\n- `swap_space` (default `1%`): Text.\n"
    assert current(stale) == stale.replace("1%", "50%")


def test_no_command_or_route_is_missing():
    for name, command in get_command(app).commands.items():
        for words in [f"{name} {each}" for each in getattr(command, "commands", ())] or [name]:
            assert command.hidden or re.search(f"(?m)^- `{words}[ `]", COMMANDS), words
    for path, methods in openapi.document()["paths"].items():
        for method in methods:
            assert re.search(f"`{method.upper()} {re.escape(path)}[?`]", API), (method, path)
