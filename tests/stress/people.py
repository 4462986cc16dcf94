"""What people do on a soak's last card: queue within budgets, change their jobs, and fall idle."""

import itertools
import json
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from gpuwarden.client import tenant_path
from gpuwarden.errors import UserError
from gpuwarden.node.usage.amounts import NO_OWNER, Account, Amounts, hour_of
from gpuwarden.node.usage.keeper import WRITE_INTERVAL
from gpuwarden.node.usage.store import Store
from gpuwarden.node.usage.views import ROWS
from rig import Job, Rig
from stress.checks import Checks
from stress.churn import PEOPLES_GPU
from stress.person import obeys
from waiting import eventually

UIDS, MOST_JOBS = (5001, 5002, 5003), 6
LIFE_SECONDS, PATIENCE = 25, 30
IDLERS_LIFE_SECONDS = 100  # On a busy card, the agent ends nobody who was idle for under a minute.
# Each job books 30 %, so a person's second waits until their first ends or is swapped out.
FILL_THE_CARD, IDLE_AFTER = 3, 3
BUDGETS = f"""
[users]
memory = "50%"
max_gpus = 1
idle_after = "{IDLE_AFTER}s"
on_idle = "swap"
"""


@dataclass(eq=False)
class PersonsJob:
    job: Job
    uid: int
    request: dict
    works: bool
    id: str | None = None  # its tenant's, once it runs
    may_be_ended: bool = False
    since: float = 0  # when it asked to start, and was let
    free_since: float | None = None  # when it was first seen to wait with no cause
    due: float = 0

    def call(self, method: str, path: str, body: dict | None = None) -> tuple[int, dict]:
        self.job.say(json.dumps([method, path, body and json.dumps(body)]))
        return json.loads(self.job.line())


class People:
    def __init__(self, rig: Rig, checks: Checks, rng: random.Random, counts: Counter) -> None:
        self._rig, self._checks, self._rng, self._counts = rig, checks, rng, counts
        self._jobs: list[PersonsJob] = []
        self._numbers, self._ends_if_idle = itertools.count(), itertools.cycle((False, True))

    def begin(self) -> None:
        wanted = ((UIDS[0], True), (UIDS[1], False), (UIDS[0], True))
        # All are ready before any asks, or the first might fall idle and the last need not wait.
        for each in [self._spawn(uid, works) for uid, works in wanted]:
            self._submit(each)
        self.help_themselves()
        self.read_usage()

    def submit(self) -> None:
        if len(self._jobs) < MOST_JOBS:
            self._submit(self._spawn(self._rng.choice(UIDS), works=self._rng.random() < 0.5))

    def tend(self) -> None:
        now = time.monotonic()
        for each in list(self._jobs):
            life = IDLERS_LIFE_SECONDS if each.may_be_ended else LIFE_SECONDS
            if not each.job.is_alive():
                if not each.may_be_ended:
                    self._checks.fail("wrong kill", each.request["name"], "a person's job ended")
                self._counts["people: idle jobs ended"] += 1
                self._end(each)
            elif each.id and now - each.since > life:
                self._count_idleness(each)
                self._end(each)
            elif now > each.due:
                each.due = now + 1
                if not each.id:
                    self._ask_to_start(each)
                elif each.works:
                    each.job.say("work")

    def help_themselves(self) -> None:
        """Anyone may look, and only its owner may change a job."""
        running = [each for each in self._jobs if each.id and not each.may_be_ended]
        for caller, target in itertools.islice(itertools.product(running, repeat=2), 4):
            path, patch = f"{tenant_path(target.id)}/limits", {"weight": self._rng.randint(1, 9)}
            allowed = (200,) if caller.uid == target.uid else (403, 404)
            self._expect(caller, "PATCH", path, patch, allowed)
        for caller in running[:1]:
            path = self._rng.choice(("/v1/gpus", "/v1/tenants", "/v1/queue", "/v1/events"))
            self._expect(caller, "GET", path)

    def read_usage(self) -> None:
        by = self._rng.choice(("user", "tenant", "gpu"))
        self._rig.client.request("GET", f"/v1/usage?by={by}")
        for caller in [each for each in self._jobs if not each.may_be_ended][:1]:
            rows = self._expect(caller, "GET", "/v1/usage").get("rows", ())
            if any(row["uid"] != caller.uid for row in rows):
                self._checks.fail("bad answer", "usage", f"uid {caller.uid} was shown {rows}")
        self._counts["people: usage reports"] += 1

    def fill_usage(self) -> None:
        """A report takes memory for each tenant that there has been, until it has all its rows."""
        hour, store = hour_of(time.time()), Store(self._rig.paths.stored_usage)
        past = (Account(NO_OWNER, tenant=f"past{number}") for number in range(ROWS))
        entries = {(hour, account): Amounts(present=1) for account in past}
        store.add(entries, eventually(store.bookmark, 2 * WRITE_INTERVAL))
        store.close()
        if not self._rig.client.request("GET", "/v1/usage?by=tenant")["truncated"]:
            self._checks.fail("untested", "usage", "a report did not fill")

    def clear(self) -> None:
        for each in list(self._jobs):
            self._end(each)

    def expect_everything(self, *, is_long: bool) -> None:
        """Or the soak would have tested less than it says."""
        wanted = ["jobs that waited", "calls answered 200"]
        wanted += ["jobs started from the queue", "idle jobs ended", "idle events"] * is_long
        for what in wanted:
            if not self._counts[f"people: {what}"]:
                self._checks.fail("untested", what, "there were none")
        rows = self._rig.client.request("GET", "/v1/usage")["rows"]
        if is_long and not any(row["uid"] in UIDS and row["gpu_hours"] for row in rows):
            self._checks.fail("no usage", "people", str(rows))

    def _spawn(self, uid: int, works: bool) -> PersonsJob:
        variables = self._rig.shim() | {"CUDA_VISIBLE_DEVICES": str(PEOPLES_GPU)}
        job = self._rig.spawn(obeys, str(self._rig.paths.api_socket), uid, **variables)
        name = f"job{next(self._numbers)}"
        request = {"name": name, "command": "x", "memory": "30%", "wait": True}
        each = PersonsJob(job, uid, request, works)
        each.call("GET", "/healthz")  # Its imports are then done.
        return each

    def _submit(self, each: PersonsJob) -> None:
        self._jobs.append(each)
        self._ask_to_start(each)
        self._counts["people: jobs that waited"] += not each.id

    def _ask_to_start(self, each: PersonsJob) -> None:
        asked_at = time.monotonic()
        answer, now = self._expect(each, "POST", "/v1/runs", each.request), time.monotonic()
        running = [other for other in self._jobs if other.id and other.job.is_alive()]
        siblings = [other for other in running if other.uid == each.uid]
        if queued := answer.get("queued"):
            each.request["queued_as"] = queued["id"]
            if siblings or len(running) >= FILL_THE_CARD:
                each.free_since = None
            elif each.free_since is None:
                each.free_since = now
            elif asked_at - each.free_since > PATIENCE:
                self._checks.fail("stuck in the queue", each.request["name"], str(queued))
        elif tenant := answer.get("tenant"):
            if any(now - other.since < IDLE_AFTER - 1 for other in siblings):
                self._checks.fail("budget passed", each.request["name"], "it started too soon")
            each.id, each.since = tenant["id"], asked_at
            self._counts["people: jobs started from the queue"] += "queued_as" in each.request
            each.job.say("work")
            if not each.works and next(self._ends_if_idle):
                try:
                    self._rig.set(each.id, on_idle="term")
                    each.may_be_ended = True
                except UserError as error:  # Without swap it books more, which may not fit.
                    if "no room" not in str(error):
                        raise

    def _count_idleness(self, each: PersonsJob) -> None:
        events = self._rig.client.request("GET", f"/v1/events?tenant={each.id}")["events"]
        self._counts["people: idle events"] += sum(e["kind"].startswith("idle_") for e in events)

    def _expect(self, each: PersonsJob, method: str, path: str, body=None, allowed=(200,)) -> dict:
        status, answer = each.call(method, path, body)
        self._counts[f"people: calls answered {status}"] += 1
        if status not in allowed:
            self._checks.fail("bad answer", f"{method} {path}", f"{status} {answer}")
        return answer

    def _end(self, each: PersonsJob) -> None:
        self._jobs.remove(each)
        each.job.process.kill()
        with suppress(BrokenPipeError), each.job.process:
            pass
