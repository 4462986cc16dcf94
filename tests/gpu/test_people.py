"""Whether time is divided between people first, however many jobs each runs."""

import json
import os

import pytest

from gpuwarden.bench.loads import LOADS, PROGRAM
from measuring import targets
from measuring.rig import SETTLE_SECONDS, watch

UIDS = {"ann": 41001, "ben": 41002}
LOAD = [*PROGRAM, LOADS["steady"], json.dumps({"load": "steady"})]


@pytest.mark.parametrize("paused", [0, 2], ids=["gated", "mixed"])
def test_people(rig, check, seconds, paused, monkeypatch):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    rig.rate_alone("steady")
    monkeypatch.setitem(rig.site.environment, "GPUWARDEN_USERS__WEIGHT", "1")
    options = {"ann": [["--no-shim"]] * paused + [[]] * (5 - paused), "ben": [[]]}
    jobs = {
        name: [rig.spawn(name, LOAD, each, uid=uid) for each in options[name]]
        for name, uid in UIDS.items()
    }
    everyone = [worker for workers in jobs.values() for worker in workers]
    for worker in everyone:
        worker.ask("prepare", "ready")
    began = max(worker.go() for worker in everyone)
    window = watch(began + SETTLE_SECONDS * (2 if paused else 1), seconds(20 if paused else 0))
    works = {
        f"{name}'s work": sum(rig.work(worker, "steady", window) for worker in workers)
        for name, workers in jobs.items()
    }
    check(works | rig.samples.over(window), targets.people(UIDS))
