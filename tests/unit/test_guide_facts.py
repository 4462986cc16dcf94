"""What the guides copy from the product, outside the commands that other tests run."""

import re
import tomllib

import pytest
import yaml

from checkout import CHECKOUT
from gpuwarden.config import Config

GUIDES = CHECKOUT / "docs/guide"


@pytest.mark.parametrize("page", ["one-server", "people", "serving", "monitoring"])
def test_each_piece_of_config_is_valid(page):
    blocks = re.findall(r"(?ms)^```toml\n(.*?)^```", (GUIDES / f"{page}.md").read_text())
    assert blocks
    for block in blocks:
        Config(**tomllib.loads(block))


def test_the_alerts_that_are_marked_to_page_are_the_critical_ones():
    groups = yaml.safe_load((CHECKOUT / "grafana/prometheus/alerts.yaml").read_text())["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    critical = {rule["alert"] for rule in rules if rule["labels"]["severity"] == "critical"}
    marked = re.findall(r"(?m)^\| (\w+) † \|", (GUIDES / "monitoring.md").read_text())
    assert {f"Gpuwarden{name}" for name in marked} == critical


def test_the_causes_of_an_unmet_share_are_in_the_agents_words():
    section = (GUIDES / "operating.md").read_text().split("## When a job is slow")[1]
    quoted = re.findall(r"(?m)^\| `(.*?)` \|", section.split("\n## ")[0])
    source = (CHECKOUT / "agent/gpuwarden/node/reasons.py").read_text()
    assert quoted
    assert [words for words in quoted if f'"{words}' not in source] == []
