"""How quickly a server answers under a share and beside an unmanaged trainer, and what MPS changes.

Rates and latencies alone are those without MPS.
"""

import pytest

from gpuwarden.bench.harness.processes import sleep_until
from gpuwarden.bench.loads import LOADS
from gpuwarden.client import tenant_path
from measuring import derived, targets
from measuring.mps_watch import watching_the_daemon
from measuring.rig import SETTLE_SECONDS, tenant, watch

LEAD_SECONDS = 1
LEAST_SECONDS = 12  # About 450 requests, for a p99.
ON_TOP_STREAM = LOADS | {"infer": "gpu_loads.variants:TopStream"}
each_way = pytest.mark.parametrize("way", ["unmanaged", "top-stream"])


def server(cores=None, **keys):
    return tenant("infer", cores, rate=38.0, tokens=8, **keys)


@pytest.fixture(scope="module")
def baselines():
    return {}


@pytest.fixture
def answer(rig, seconds, baselines):
    """Measures a deployment whose first tenant is the server, against the same requests alone."""

    def run(deployment):
        run, window = rig.measure(deployment, LEAD_SECONDS, seconds(LEAST_SECONDS))
        return run.traces[run.tenants[0]], run.window, window

    if not baselines:
        baselines["trace"] = run(alone := rig.deploy("alone", server()))[0]
        alone.tear_down(rig.logs)

    def answer(deployment):
        trace, sampled, window = run(deployment)
        figures = derived.against_alone(trace, baselines["trace"], sampled)
        for trainer in deployment.workers[1:]:
            figures["train's work"] = rig.work(trainer, "train", window)
        return figures | deployment.workers[0].reports["ready"]["facts"]

    return answer


def beside_train(rig, way, path):
    rig.rate_alone("train")
    loads = ON_TOP_STREAM if way == "top-stream" else LOADS
    return rig.deploy(path, server(), tenant("train"), loads=loads)


def test_serve(rig, check, answer):
    deployment = rig.deploy("gate", server(50))
    figures = answer(deployment) | {"on the gate": rig.is_gating(deployment.workers[0].name)}
    check(figures, targets.CAPPED)


@each_way
def test_beside_train(rig, check, answer, way):
    check(answer(beside_train(rig, way, "unmanaged")), {})


def test_mps_share(rig, check, seconds):
    rig.rate_alone("train")
    deployment = rig.deploy("gate-mps", tenant("train", 30))
    (worker,), reports = deployment.workers, []
    with watching_the_daemon(rig, deployment.path.mps, deployment.workers) as figures:
        start = worker.go() + SETTLE_SECONDS
        for second in range(1, int(seconds()) + 1):
            sleep_until(start + second)
            gpus = rig.agent.client.request("GET", tenant_path(worker.name))["gpus"]
            reports.append(next((gpu["usage"] for gpu in gpus), None))
        work, reported = rig.work(worker, "train", watch(start, seconds())), derived.mean(reports)
    figures |= {"work": work, "on the gate": rig.is_gating(worker.name)}
    figures["reported less work"] = None if reported is None else reported - work
    check(figures, targets.under_mps(30) | targets.MPS_SERVER)


@each_way
def test_mps_beside_train(rig, check, answer, way):
    deployment = beside_train(rig, way, "mps")
    with watching_the_daemon(rig, deployment.path.mps, deployment.workers) as figures:
        figures |= answer(deployment)
    check(figures, targets.MPS_SERVER)
