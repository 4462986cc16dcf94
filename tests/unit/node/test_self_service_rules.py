from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from gpuwarden.config import load_config
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.people import People
from gpuwarden.discovery.rules import Rule
from gpuwarden.doctor.people import check_self_service
from gpuwarden.errors import BadInputError, ForbiddenError
from gpuwarden.model.budget import Budget
from gpuwarden.model.limits import Limits
from gpuwarden.model.owner import Owner
from gpuwarden.model.tenant import Container, Tenant
from gpuwarden.node import privacy
from gpuwarden.node.caller import Caller
from gpuwarden.node.events import MOST_EVENTS, Events
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.node.user_limits import check_user_change, check_user_limits
from gpuwarden.node.views import GpuView

TOKEN = "0123456789-not-for-printing"


def tenant_of(uid: int, **fields) -> Tenant:
    return Tenant(id="t", name="t", cgroup="/job", owner=Owner(uid=uid, name="x"), **fields)


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ({"ceiling": 90}, "an operator has set ceiling"),
        ({"cores": 70}, "over the operator's limit"),
        ({"memory": "5Gi"}, "over its container"),
        ({"swap": False}, "turns swap on"),
        ({"cores": 60, "memory": "4Gi"}, None),
    ],
)
def test_a_user_lifts_neither_a_rule_nor_a_label(patch, cause):
    operator = OperatorLimits(
        [Rule(cgroup="/job", ceiling=60)], Limits(), People(Budget(swap=True))
    )
    services = SimpleNamespace(
        registry=SimpleNamespace(operator=operator), sharing=SimpleNamespace(cards={})
    )
    container = Container(runtime="docker", id="c", name="c", limits=Limits(memory="4Gi"))
    try:
        check_user_change(tenant_of(51001, container=container), Limits(**patch), None, services)
    except ForbiddenError as error:
        refusal = str(error)
    else:
        refusal = None
    assert cause in refusal if cause else refusal is None


@pytest.mark.parametrize(
    ("asked", "default", "budget", "cause"),
    [
        ({"swap": False}, {}, "swap", "on_idle turns swap on"),
        ({"memory_request": "1Gi"}, {}, "swap", "would keep idle memory"),
        ({"memory_request": "1Gi"}, {"on_idle": "swap"}, None, "would keep idle memory"),
        ({"memory_request": "1Gi"}, {"on_idle": "swap"}, "warn", None),
        ({"memory_request": "1Gi"}, {"memory_request": "2Gi"}, "swap", None),
    ],
)
def test_a_user_cannot_keep_idle_memory_from_being_swapped(asked, default, budget, cause):
    operator = OperatorLimits([], Limits(**default), People(Budget(on_idle=budget)))
    registry = SimpleNamespace(
        operator=operator, default=operator.default, budget=operator.people.budget
    )
    services = SimpleNamespace(registry=registry, sharing=SimpleNamespace(cards={}))
    tenant, limits = tenant_of(51001), Limits(**asked)
    for check in (
        lambda: check_user_limits(Caller("x", role="user", owner=tenant.owner), limits, services),
        lambda: check_user_change(tenant, limits, None, services),
    ):
        with pytest.raises(ForbiddenError, match=cause) if cause else nullcontext():
            check()


@pytest.mark.parametrize(
    ("options", "shows"), [("rw", True), ("rw,hidepid=0", True), ("rw,hidepid=invisible", False)]
)
def test_hidepid_hides_others(monkeypatch, options, shows):
    mounts = f"sysfs /sys sysfs rw 0 0\nproc /proc proc {options} 0 0\n".encode()
    monkeypatch.setattr(privacy, "Path", lambda _: SimpleNamespace(read_bytes=lambda: mounts))
    assert privacy._ps_shows_others.__wrapped__(0) is shows


@pytest.mark.parametrize("shows", [True, False])
def test_hidepid_hides_leftovers_and_waiting_jobs_from_users_alone(monkeypatch, shows):
    monkeypatch.setattr(privacy, "ps_shows_others", lambda: shows)
    own, other = tenant_of(51001).owner, tenant_of(51002).owner
    user, view = Caller("x", role="user", owner=own), GpuView.model_construct(leftovers=["one"])
    assert privacy.gpu_for(user, view).leftovers == ["one"] * shows
    assert privacy.gpu_for(Caller("root"), view).leftovers == ["one"]
    assert [privacy.may_list(user, owner) for owner in (own, other)] == [True, shows]


def test_one_users_events_do_not_push_out_anothers():
    events, flooder = Events(StoredEvents()), tenant_of(51002)
    events.record("run_started", "first", tenant_of(51001))
    for number in range(MOST_EVENTS + 10):
        events.record("limits_changed", str(number), flooder)
    kept = [event.message for event in events.after(0)]
    assert (kept[0], kept[-1], len(kept)) == ("first", str(MOST_EVENTS + 9), MOST_EVENTS)


@pytest.mark.parametrize(
    ("text", "variable", "cause"),
    [
        ("[user]\nname = 'a'", None, r"\[\[user\]\] over each rule"),
        ("[[users]]\ncores = 5", None, r"\[users\] for everyone"),
        ("[users]\ngpus = 2", None, "users.gpus: unknown key; use .*max_gpus"),
        ("[[user]]\nname = 'a'\nuid = 2", None, "unknown key; use .*group"),
        ("", "GPUWARDEN_USERS_CORES", "write GPUWARDEN_USERS__CORES"),
        ("", "GPUWARDEN_USER__CORES", "write GPUWARDEN_USERS__"),
        (f"[api]\nport = 1\ntoken = '{TOKEN}'\nread_token = '{TOKEN}'", None, "must differ"),
        ("[api]\nport = 1\nread_token = 'short'", None, "api.read_token: the token needs"),
    ],
)
def test_a_slip_in_the_config_is_named(tmp_path, monkeypatch, text, variable, cause):
    (path := tmp_path / "config.toml").write_text(text)
    if variable:
        monkeypatch.setenv(variable, "5")
    with pytest.raises(BadInputError, match=cause):
        load_config(path)


def test_the_read_token_is_masked_and_doctor_names_a_closed_folder(tmp_path):
    (path := tmp_path / "config.toml").write_text(f"[users]\n[api]\nport=1\nread_token='{TOKEN}'")
    config = load_config(path)
    assert TOKEN not in config.model_dump_json()
    tmp_path.chmod(0o700)
    (finding,) = check_self_service(config, path)
    assert (finding.verdict, finding.fact) == ("fail", f"users cannot enter {tmp_path}")
