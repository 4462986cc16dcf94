"""Whatever a limit needs, beside its enforcement, follows from its one declaration."""

import pytest
from typer.main import get_command

from gpuwarden.api.messages import LimitsPatch
from gpuwarden.api.run_routes import RunRequest
from gpuwarden.cli.main import app
from gpuwarden.discovery.dialects import DialectSettings, read_requested
from gpuwarden.discovery.rules import Rule
from gpuwarden.model.gpu_settings import EffectiveGpuSettings
from gpuwarden.model.keys import KEYS, TENANTS_KEYS
from gpuwarden.model.limits import Limits
from gpuwarden.model.precedence import resolve
from gpuwarden.node.views import LimitsView

EXAMPLES = {"PERCENT": "30", "SIZE": "8Gi", "NUMBER": "2", "SECONDS": "1.5", "true|false": "true"}
EXAMPLES["DURATION"] = "30m"


@pytest.mark.parametrize("name", KEYS)
def test_a_key_reaches_every_place_and_is_stored_whole(name):
    key = KEYS[name]
    text = str(key.form.choices[0]) if key.form.choices else EXAMPLES[key.form.placeholder]
    for command in ("run", "set"):
        flags = [flag for each in get_command(app).commands[command].params for flag in each.opts]
        assert f"--{name.replace('_', '-')}" in flags
    assert all(name in model.model_fields for model in (Rule, LimitsPatch, RunRequest, LimitsView))
    limits = Limits(**{name: text})
    assert Limits.model_validate_json(limits.model_dump_json()).given() == {
        name: key.form.parse(text)
    }
    requested = read_requested({f"gpuwarden.io/{name}": text}, {}, DialectSettings())
    assert requested.limits.given() == (limits.given() if key.tenant_may_set else {})
    assert bool(requested.problems) != key.tenant_may_set


def test_how_a_process_is_ended_and_what_passes_the_cap_are_the_operators_alone():
    operators = {"on_overrun", "grace_seconds", "extra_managed_memory", "idle_after", "on_idle"}
    assert KEYS.keys() - set(TENANTS_KEYS) == operators


@pytest.mark.parametrize("text", ["50%", "400%", "32", "0Gi", "lots"])
def test_extra_managed_memory_is_only_ever_a_size(text):
    with pytest.raises(ValueError, match="such as 32Gi"):
        Limits(extra_managed_memory=text)


CAP = Limits(memory="1Gi")


@pytest.mark.parametrize(
    ("layers", "action"),
    [
        ([("default", CAP), ("container", None)], "warn"),
        ([("default", CAP), ("container", None), ("api", Limits(on_overrun="kill"))], "warn"),
        ([("default", CAP), ("container", None), ("config", CAP)], "kill"),
        ([("default", Limits()), ("container", None), ("api", CAP)], "kill"),
        ([("default", Limits()), ("config", CAP), ("config", None)], "warn"),
    ],
)
def test_a_cap_that_an_unread_source_could_replace_only_warns(layers, action):
    assert resolve(layers, EffectiveGpuSettings({})).on_overrun == action
