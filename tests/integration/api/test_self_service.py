"""Nobody can read or change what is not theirs, or pass their budget."""

import http.client
import json
import os
import socket
import stat
from contextlib import closing
from types import SimpleNamespace

import pytest

from callers import Person, floods_as, sweeps_as
from gpuwarden.api.routes import ROUTES
from gpuwarden.cli.status import print_status
from gpuwarden.cli.top import run_top
from needs import need_root
from rig import Rig
from waiting import eventually

TOKEN, READ_TOKEN = "0123456789-changes", "0123456789-reads"
ALICE, BOB, OPERATOR, SYSTEM, FLOODER, HASTY = 51001, 51002, 51003, 900, 51004, 51005
SWEEPER = 51006
SECRET = "alices-secret"
USERS = "[users]\ncores = 40\nmemory = '8Gi'\nidle_after = '1d'\n"
USERS += "[default]\nweight = 5\nswap = false\n"

OPERATORS = {"root", "operator", "token"}
OWNERS = {"owner", "owner inside"}
USERS_ALL = OWNERS | {"other", "other inside", "system", "operator inside"}
INSIDE = {"owner inside", "other inside", "operator inside"}  # Their runs join what they are in.
EVERYONE = OPERATORS | USERS_ALL | {"read token"}
# For each route: a body, the status for those who may call it, who they are, and what users get
# who may not. {tenant} is Alice's. The bodies are chosen so that the rows leave things as they are.
TABLE = {
    "GET /healthz": (None, 200, EVERYONE, None),
    "GET /openapi.json": (None, 200, EVERYONE, None),
    "GET /metrics": (None, 200, OPERATORS | {"read token", "operator inside"}, 403),
    "GET /v1/rules": (None, 200, OPERATORS | {"read token", "operator inside"}, 403),
    "GET /v1/gpus": (None, 200, EVERYONE, None),
    "GET /v1/gpus/{gpu}": (None, 200, EVERYONE, None),
    "PATCH /v1/gpus/{gpu}": ({"turn_ms": None}, 200, OPERATORS, 403),
    "GET /v1/tenants": (None, 200, EVERYONE, None),
    "GET /v1/tenants/{tenant}": (None, 200, EVERYONE - {"other", "other inside", "system"}, 404),
    "PATCH /v1/tenants/{tenant}/limits": ({"cores": None}, 200, OPERATORS | OWNERS, 404),
    "DELETE /v1/tenants/{tenant}/limits": (None, 200, OPERATORS | OWNERS, 404),
    "POST /v1/tenants/{tenant}/suspend": (None, 200, OPERATORS | OWNERS, 404),
    "POST /v1/tenants/{tenant}/resume": (None, 409, OPERATORS | OWNERS, 404),
    "GET /v1/queue": (None, 200, EVERYONE, None),
    "DELETE /v1/queue/{tenant}": (None, 200, OPERATORS | OWNERS, 404),
    "DELETE /v1/runs/{tenant}": (None, 200, OPERATORS | OWNERS, 404),
    "GET /v1/usage": (None, 200, EVERYONE, None),
    "GET /v1/events": (None, 200, EVERYONE, None),
    "GET /v1/history": (None, 200, EVERYONE, None),
    "POST /v1/reload": (None, 200, OPERATORS, 403),
    "POST /v1/acknowledge": (None, 200, OPERATORS, 403),
    "POST /v1/runs": (
        {"command": "x", "on_overrun": "warn"},
        200,
        {"root", "operator"} | INSIDE,
        403,
    ),
}


def over_tcp(port: int, token: str | None) -> SimpleNamespace:
    def call(method, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=15)) as connection:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            connection.request(method, path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    return SimpleNamespace(call=call)


@pytest.fixture(scope="module")
def lab():
    need_root()
    with Rig() as rig:
        port = rig.port()
        api = f"[api]\ngroup = 'root'\nport = {port}\ntoken = '{TOKEN}'\n"
        rig.api = f"{api}read_token = '{READ_TOKEN}'\n"
        rig.start_agent(config=rig.api + USERS)
        many_groups = [*range(70000, 70300), 0]
        rig.people = people = {
            "root": Person(rig, 0),
            "operator": Person(rig, OPERATOR, many_groups),
            "operator inside": Person(rig, OPERATOR, [0]),
            "owner": Person(rig, ALICE),
            "owner inside": Person(rig, ALICE),
            "other": Person(rig, BOB, USER="root", SUDO_UID=str(ALICE), GPUWARDEN_CORES="100"),
            "other inside": Person(rig, BOB),
            "system": Person(rig, SYSTEM),
            "token": over_tcp(port, TOKEN),
            "read token": over_tcp(port, READ_TOKEN),
            "no token": over_tcp(port, None),
        }
        rig.alices = people["owner inside"].run(SECRET, cores=20, memory="4Gi")
        rig.bobs = people["other inside"].run("train", cores=10)
        people["operator inside"].run("operators", cores=10)
        rig.waiter = Person(rig, ALICE)
        eventually(lambda: all(map(rig.use, (SECRET, "train", "operators"))))
        eventually(lambda: SECRET in people["owner"].call("GET", "/v1/history")[1])
        yield rig


def test_the_table_has_every_route():
    served = {f"{route.method} {route.path}" for route in ROUTES}
    assert served | {"GET /metrics", "GET /openapi.json"} == TABLE.keys()


def _subject(lab, route: str) -> str:
    """Something of Alice's for the route to act on. Asking for the same job again is harmless."""
    if "/v1/queue" in route:
        body = {"command": "x", "name": f"{SECRET}-job", "wait": True}
        return json.loads(lab.waiter.call("POST", "/v1/runs", body)[1])["queued"]["id"]
    return lab.alices


@pytest.mark.parametrize("route", TABLE)
def test_each_caller_gets_only_what_is_theirs(lab, route):
    body, allowed, who_may, refused = TABLE[route]
    for kind, person in lab.people.items():
        method, path = route.format(tenant=_subject(lab, route), gpu=0).split()
        path += "?by=tenant" * (path == "/v1/usage")
        before = lab.client.request("GET", "/v1/events?last=1")["events"][0]["sequence"]
        status, text = person.call(method, path, body)
        otherwise = 401 if kind == "no token" else refused if kind in USERS_ALL else 403
        assert status == (allowed if kind in who_may else otherwise), (kind, text)
        if kind in ("other", "other inside", "system", "no token"):
            assert SECRET not in text, kind
        if kind not in who_may:
            events = lab.client.request("GET", f"/v1/events?after={before}")["events"]
            assert not any(event["caller"] for event in events), kind
        elif path.endswith("/suspend"):
            assert person.call("POST", path.replace("suspend", "resume"))[0] == 200


def _given(document) -> set[str]:
    return {key for key, value in document.items() if value not in (None, {}, [])}


def test_of_anothers_tenant_only_what_ps_and_nvidia_smi_show(lab, capsys, monkeypatch):
    node = lab.people["other"].get("/v1/gpus") | lab.people["other"].get("/v1/tenants")
    seen = {tenant["id"]: tenant for tenant in node["tenants"]}
    assert seen[lab.bobs]["limits"]["cores"] == 10
    (use,) = (alices := seen[lab.alices])["gpus"]
    assert _given(alices) == {"id", "name", "owner", "redacted", "limits", "gpus"}
    assert not _given(alices["limits"]) | _given(use["limits"])
    shown = {"uuid", "index", "memory_bytes", "processes", "limits", "enforcement", "reason"}
    assert _given(use) - {"usage"} == shown
    assert _given(use["processes"][0]) == {"pid", "name", "memory_bytes"}
    monkeypatch.setenv("COLUMNS", "200")
    print_status(node)
    (row,) = (line for line in capsys.readouterr().out.splitlines() if f"uid {ALICE}" in line)
    assert "another user's" in row
    run_top(SimpleNamespace(request=lambda _, path: lab.people["other"].get(path)), once=True)
    screen = capsys.readouterr().out
    assert (f"uid {ALICE}" in screen, "train" in screen, SECRET in screen) == (True, True, False)


def test_a_run_that_joins_anothers_tenant_learns_nothing_of_it(lab):
    guest = Person(lab, BOB, cgroup=lab.tenant(SECRET)["cgroup"])
    for body in ({}, {"gpus": 1}):
        _, text = guest.call("POST", "/v1/runs", {"command": "x", **body})
        assert (lab.alices in text, SECRET in text) == (True, False)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"cores": 41}, "over your budget"),
        ({"cores": 100}, "over your budget"),
        ({"memory": "9Gi"}, "over your budget"),
        ({"memory": "100%"}, "over your budget"),
        ({"memory_request": "9Gi"}, "over your budget"),
        ({"weight": 6}, "the operator's default"),
        ({"policy": "off"}, "only an operator"),
        ({"policy": "elastic"}, "only an operator"),
        ({"on_overrun": "warn"}, "only an operator"),
        ({"idle_after": "9d"}, "only an operator"),
        ({"on_idle": "warn"}, "only an operator"),
        ({"extra_managed_memory": "1Gi"}, "only an operator"),
    ],
)
def test_a_user_cannot_ask_for_more(lab, asked, cause):
    for method, path, body in (
        ("PATCH", "/v1/tenants/train/limits", asked),
        ("POST", "/v1/runs", {"command": "x", "name": "root", **asked}),
    ):
        for kind in ("other", "other inside"):
            if (method, kind) != ("POST", "other inside"):  # A nested run's limits are not used.
                status, text = lab.people[kind].call(method, path, body)
                assert (status, cause in text) == (403, True), text


def test_a_user_cannot_unset_the_operators_keys(lab):
    bob, path = lab.people["other"], "/v1/tenants/train/limits"
    lab.client.request("PATCH", path, {"on_idle": "term"})
    assert bob.call("PATCH", path, {"idle_after": None, "on_idle": None})[0] == 200
    assert bob.call("DELETE", path)[0] == 200
    limits = lab.tenant("train")["limits"]
    assert (limits["idle_after"], limits["on_idle"]) == ("1d", "term")
    lab.client.request("DELETE", path)


@pytest.mark.parametrize("asked", [{"cores": 40}, {"cores": 40, "gpus": 1}])
def test_a_nested_run_does_not_leave_its_limits(lab, asked):
    status, text = lab.people["other inside"].call("POST", "/v1/runs", {"command": "x", **asked})
    if "gpus" in asked:
        assert (status, "inside limited tenant" in text) == (403, True)
    else:
        assert json.loads(text)["tenant"]["id"] == lab.bobs
    assert lab.tenant("train")["limits"]["cores"] == 10


def test_a_system_account_books_nothing(lab):
    status, text = lab.people["system"].call("POST", "/v1/runs", {"command": "x", "cores": 50})
    assert (status, "no budget" in text) == (403, True)


def test_an_operators_override_and_suspension_beat_the_owners(lab):
    alice, path = lab.people["owner"], f"/v1/tenants/{SECRET}"
    assert alice.call("PATCH", f"{path}/limits", {"cores": 30})[0] == 200
    assert lab.tenant(SECRET)["limits"]["sources"]["cores"] == "owner"
    assert alice.get("/v1/events?last=1")["events"][0]["caller"] == f"uid {ALICE}"
    assert alice.call("PATCH", f"{path}/limits?force=true", {"memory": "1Gi"})[0] == 403
    lab.set(SECRET, cores=5)
    for body in ({"cores": 30}, {"cores": 30, "gpu": 0}):
        assert alice.call("PATCH", f"{path}/limits", body)[0] == 403
    assert alice.call("PATCH", f"{path}/limits", {"cores": None})[0] == 200
    assert alice.call("DELETE", f"{path}/limits")[0] == 200
    assert lab.use(SECRET)["limits"]["cores"] == 5
    lab.client.request("DELETE", f"{path}/limits")
    lab.client.request("POST", f"{path}/suspend")
    assert alice.call("POST", f"{path}/resume")[0] == 403
    lab.client.request("POST", f"{path}/resume")


def test_a_name_finds_ones_own_and_requests_add_up(lab):
    alices = Person(lab, ALICE).run("train", memory_request="5Gi")
    assert lab.people["owner"].get("/v1/tenants/train")["id"] == alices
    assert lab.people["other"].get("/v1/tenants/train")["id"] == lab.bobs
    path = f"/v1/tenants/{SECRET}/limits"
    assert lab.people["owner"].call("PATCH", path, {"memory_request": "4Gi"})[0] == 403
    assert lab.people["owner"].call("PATCH", path, {"memory_request": "3Gi"})[0] == 200


def test_a_hundred_waiting_runs_are_within_a_users_ration(lab):
    sweep, person = lab.spawn(sweeps_as, str(lab.paths.api_socket), SWEEPER), Person(lab, SWEEPER)
    assert sweep.line() == "100 wait, and 0 requests were refused"
    assert person.call("GET", "/v1/queue")[0] == 200
    sweep.say("end")


def test_a_flood_locks_nobody_else_out(lab):
    flood = lab.spawn(floods_as, str(lab.paths.api_socket), FLOODER)
    flood.line()
    for kind in ("root", "operator", "owner", "other") * 3:
        assert lab.people[kind].call("GET", "/v1/tenants")[0] == 200
    assert flood.is_alive()
    flood.process.kill()
    hasty = Person(lab, HASTY)
    statuses = [hasty.call("DELETE", "/v1/tenants/x/limits")[0] for _ in range(100)]
    assert statuses[0] == 404
    assert 429 in statuses


def test_a_reload_closes_and_opens_the_socket(lab):
    def reload(config: str) -> int:
        (lab.directory / "config.toml").write_text(config)
        lab.client.request("POST", "/v1/reload")
        return stat.S_IMODE(lab.paths.api_socket.stat().st_mode)

    with closing(http.client.HTTPConnection("localhost")) as kept:
        kept.sock, group, groups = socket.socket(socket.AF_UNIX), os.getegid(), os.getgroups()
        try:
            os.setgroups([])
            os.setegid(BOB)
            os.seteuid(BOB)
            kept.sock.connect(str(lab.paths.api_socket))
        finally:
            os.seteuid(0)
            os.setegid(group)
            os.setgroups(groups)
        for config, mode, status in ((lab.api, 0o660, 403), (lab.api + USERS, 0o666, 200)):
            assert reload(config) == mode
            kept.request("GET", "/v1/gpus")
            with kept.getresponse() as answer:
                assert (answer.status, bool(answer.read())) == (status, True)
