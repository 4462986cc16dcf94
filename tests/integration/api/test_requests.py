import http.client
import json
import socket
from contextlib import closing
from unittest.mock import Mock

import pytest
from openapi_spec_validator import validate

from gpuwarden.api.app import make_app
from gpuwarden.client import tenant_path
from rig import GPUWARDEN

LIMITS = "/v1/tenants/job/limits"
HUGE = b'{"cores": 60' + b" " * 20_000 + b"}"


def send(rig, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(15)
        connection.sock.connect(str(rig.paths.api_socket))
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response, json.loads(response.read())


def state(rig):
    tenant = rig.tenant("job")
    stored = rig.paths.stored_tenants.read_bytes()
    return tenant["limits"], tenant["gpu_limits"], stored, rig.events("limits_changed")


@pytest.fixture
def job(shared):
    yield shared
    shared.client.request("DELETE", LIMITS)


def test_the_openapi_document_is_valid_and_lists_what_is_served(shared):
    document = shared.client.request("GET", "/openapi.json")
    validate(document)
    listed = {(verb.upper(), path) for path, verbs in document["paths"].items() for verb in verbs}
    served = {(r.method, r.resource.canonical) for r in make_app(Mock(), Mock()).router.routes()}
    assert listed == {
        route for route in served if route[1] != "/openapi.json" and route[0] != "HEAD"
    }
    for path in (path for verb, path in listed if verb == "GET" and path != "/metrics"):
        schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]
        model = document["components"]["schemas"][schema["schema"]["$ref"].rpartition("/")[2]]
        answer = shared.client.request("GET", path.format(tenant="job", gpu=0))
        assert answer.keys() == model["properties"].keys()


REFUSALS = [
    ("PATCH", LIMITS, '{"cores": 0}', 422, "cores: 0 is not a share"),
    ("PATCH", LIMITS, '{"cores": true}', 422, "cores"),
    ("PATCH", LIMITS, '{"weight": 100000}', 422, "weight: 100000 is not a weight"),
    ("PATCH", LIMITS, '{"priority": 0}', 422, "priority"),
    ("PATCH", LIMITS, '{"cores": 60, "ceiling": 50}', 422, "ceiling of 50 is below"),
    ("GET", "/v1/gpus/2", None, 404, "no GPU has the index or UUID '2'"),
    ("PATCH", "/v1/gpus/0", "{}", 422, "nothing to change"),
    ("PATCH", "/v1/gpus/0", '{"policy": "fair"}', 422, "'elastic'"),
    ("PATCH", "/v1/gpus/0", '{"max_tenants": true}', 422, "max_tenants"),
    ("PATCH", "/v1/gpus/0", '{"turn_ms": 201}', 422, "turn_ms"),
    ("PATCH", "/v1/gpus/2", '{"policy": "off"}', 404, "no GPU has the index or UUID '2'"),
    ("PATCH", LIMITS, '{"cores": 60, "memory": 8000}', 422, "memory: 8000 is in bytes"),
    ("PATCH", LIMITS, '{"cores": 60, "colour": 1}', 422, "colour: unknown key"),
    ("PATCH", LIMITS, '{"on_overrun": "maim"}', 422, "on_overrun"),
    ("PATCH", LIMITS, '{"grace_seconds": NaN}', 422, "grace_seconds"),
    ("PATCH", LIMITS, '{"cores": 60, "gpu": true}', 422, "gpu"),
    ("PATCH", LIMITS, '{"force": true}', 422, "nothing to change"),
    ("PATCH", LIMITS, "[60]", 422, "object"),
    ("PATCH", LIMITS + "?gpu=1", '{"cores": 60}', 422, "gpu: unknown key"),
    ("PATCH", LIMITS, '{"cores": 60', 400, "JSON"),
    ("PATCH", LIMITS, "", 400, "JSON"),
    ("PATCH", LIMITS, b'{"memory": "\xff"}', 400, "JSON"),
    ("PATCH", LIMITS, "[" * 10_000, 400, "JSON"),
    ("PATCH", LIMITS, HUGE, 413, "16384 bytes"),
    ("PATCH", LIMITS, [HUGE[:10_000], HUGE[10_000:]], 413, "16384 bytes"),  # A list is chunked.
    ("PATCH", LIMITS, '{"cores": 60, "gpu": 2}', 404, "no GPU has the index or UUID '2'"),
    ("PATCH", LIMITS, '{"cores": 60, "memory": "100Mi"}', 409, "holds 518 MiB"),
    ("PATCH", "/v1/tenants/nobody/limits", '{"cores": 60}', 404, "'nobody'"),
    ("DELETE", LIMITS + "?gpu=GPU-0", None, 404, "'GPU-0'"),
    ("DELETE", LIMITS, '{"gpu": 1}', 400, "takes no body"),
    ("POST", "/v1/runs", '{"command": "x", "name": "job"}', 409, "already called"),
    ("POST", "/v1/runs", '{"command": "x", "name": ""}', 422, "name"),
    ("PUT", LIMITS, '{"cores": 60}', 405, "Not Allowed"),
    ("GET", "/v1/tenants/%ff%00", None, 404, "no tenant"),
    ("GET", "/v1/events?after=soon", None, 422, "after"),
    ("GET", "/v2", None, 404, "/openapi.json"),
]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"), REFUSALS, ids=[row[-1] for row in REFUSALS]
)
def test_a_refusal_names_its_cause_and_changes_nothing(shared, method, path, body, status, cause):
    before = state(shared)
    response, problem = send(shared, method, path, body)
    assert response.status == problem["status"] == status
    assert response.getheader("Content-Type") == "application/problem+json"
    assert cause in problem["detail"]
    assert state(shared) == before


def test_a_body_that_does_not_unpack(shared):
    response, _ = send(shared, "PATCH", LIMITS, '{"cores": 60}', {"Content-Encoding": "gzip"})
    assert response.status == 400


def test_null_drops_one_field_and_delete_drops_all(job):
    job.set("job", cores="60%", memory="16 gb")
    limits = job.set("job", cores=None)["limits"]
    assert (limits["cores"], limits["memory"]) == (30, "16Gi")
    assert limits["sources"] == {"cores": "run", "memory": "api"}
    assert job.client.request("DELETE", LIMITS)["limits"]["memory"] == "8Gi"


def test_limits_for_one_gpu(job):
    first, second = (gpu["uuid"] for gpu in job.gpus())

    def cores(tenant):
        return {uuid: limits["cores"] for uuid, limits in tenant["gpu_limits"].items()}

    assert cores(job.set("job", cores=10, memory="100Mi", gpu=1)) == {second: 10}
    assert job.use("job")["limits"]["cores"] == 30
    assert cores(job.set("job", cores=20, gpu=first)) == {first: 20, second: 10}
    assert job.use("job")["limits"]["cores"] == 20
    assert cores(job.client.request("DELETE", f"{LIMITS}?gpu=0")) == {second: 10}
    assert cores(job.set("job", cores=70)) == {second: 70}
    assert job.tenant("job")["gpu_limits"][second]["memory"] == "100Mi"


def test_odd_names_stay_text(shared):
    shown = {
        "two words": "two words",
        "a/b%2Fc?d#{e}": "a/b%2Fc?d#{e}",
        "..": "..",
        "a\nWARNING forged": r"a\nWARNING forged",
        "\x1b[2J\x9b31m": r"\x1b[2J\x9b31m",
        "训练": "训练",
        "[red]x[/blue]:smile:": "[red]x[/blue]:smile:",
    }
    runs = [shared.popen([*GPUWARDEN, "run", "--name", name, "--", "cat"]) for name in shown]
    for run, name in zip(runs, shown, strict=True):
        print("started", file=run.stdin, flush=True)
        assert run.stdout.readline(), run.stderr.read()
        changed = shared.client.request("PATCH", f"{tenant_path(name)}/limits", {"cores": 5})
        assert changed["name"] == name
    wide = shared.environment | {"COLUMNS": "200"}
    outputs = [shared.cli(command, env=wide).stdout for command in ("status", "events")]
    for output in (*outputs, shared.log()):
        assert all(text in output for text in shown.values()), output
        assert output.replace("\n", "").isprintable()
    for run in runs:
        run.stdin.close()
        assert run.wait(10) == 0


def test_one_gpu_is_found_by_its_index_or_its_uuid(job):
    uuid = job.gpus()[1]["uuid"]
    for name in ("1", uuid):
        found = job.client.request("GET", f"/v1/gpus/{name}")
        assert (found["index"], found["uuid"]) == (1, uuid)
