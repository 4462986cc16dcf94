"""Programs that follow the manual of the release d0d6ca3 must keep working.

interface.py wrote d0d6ca3/interface.txt from its source. The configs are its manual's examples.
"""

from pathlib import Path

import pytest

from checkout import CHECKOUT
from gpuwarden.config import Config, load_config
from released.interface import facts

FILES = Path(__file__).with_name("d0d6ca3")
RELEASED = set((FILES / "interface.txt").read_text().splitlines())
GONE = (
    "control.period_ms",
    "control.solo_period_ms",
    "control.gate.queue_ms",
    "control.gate.short_queue_ms",
)
RAISABLE = "config.kubernetes.allow_raising[]: may be "  # Today a validator has the choices.


def test_every_route_flag_metric_label_and_key_is_still_there():
    lost = {fact for fact in RELEASED - facts(CHECKOUT) if not fact.startswith(RAISABLE)}
    assert {fact.partition(":")[0] for fact in lost} == {f"config.{key}" for key in GONE}
    names = [fact.removeprefix(RAISABLE) for fact in RELEASED if fact.startswith(RAISABLE)]
    assert len(Config(kubernetes={"allow_raising": names}).kubernetes.allow_raising) == 6


@pytest.mark.parametrize("key", GONE)
def test_a_key_that_is_gone_is_ignored_and_in_the_changelog(key, tmp_path):
    (file := tmp_path / "config.toml").write_text(f"{key} = 10")
    assert key in load_config(file).ignored()
    assert f"`{key}`" in (CHECKOUT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize("file", sorted(FILES.glob("configs/*.toml")), ids=lambda file: file.stem)
def test_the_manuals_configs_load(file):
    config = load_config(file)
    assert config.model_fields_set and not config.ignored()
