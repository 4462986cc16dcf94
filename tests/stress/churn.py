"""What users do to a node during a soak: start and end tenants, and change limits."""

import itertools
import json
import random
import signal
import time
from collections import Counter

from gpuwarden.client import gpu_path, tenant_path
from gpuwarden.host import cgroupfs
from rig import MOUNTS, Rig
from stress.checks import Checks, Tenant
from waiting import eventually
from workers import Load, Worker, Workers

GPUS, WITNESSES = 3, 2
SWAP_GPU = GPUS + WITNESSES
PEOPLES_GPU = SWAP_GPU + 1
MOST_VISITORS = 12
CAP_MIB, CONTEXT_MIB, EXTRA_MIB = 4096, 518, 64
# Until NVML has shown a new context, the shim charges an estimate that is this much larger.
ESTIMATE_MIB = 10
ACTIONS = ("kill", "term", "warn")
LIMITS = {
    "cores": (5, 10, 20, 40, 100, None),
    "weight": (1, 2, 10, None),
    "priority": ("high", "normal", "low", None),
    "policy": ("strict", "elastic", "off", None),
    "memory": (f"{CAP_MIB}Mi", "4100Mi", "5Gi", None),
}
GPU_SETTINGS = {
    "policy": ("strict", "elastic", "off", None),
    "turn_ms": (5, 20, 50, None),
    "max_cores": (200, 400, None),
    "admission": (True, False, None),
}
# Who has the shim, and what it does with its cap.
KINDS = (
    (True, "honest"),
    (False, "honest"),
    (True, "greedy"),
    (False, "overrun"),
)


def rules(rig: Rig) -> str:
    return "".join(
        f'[[tenant]]\ncgroup = "{rig.cgroup()}/{action}-*"\ncores = 15\n'
        f'memory = "{CAP_MIB}Mi"\non_overrun = "{action}"\n'
        for action in ACTIONS
    )


class Churn:
    def __init__(self, rig: Rig, checks: Checks, rng: random.Random, counts: Counter) -> None:
        self._rig, self._checks, self._rng, self._counts = rig, checks, rng, counts
        self._workers, self._numbers = Workers(rig), itertools.count()
        self._wrapping = itertools.cycle((False, False, True))
        self._residents: list[Tenant] = []

    def settle_residents(self) -> None:
        """They stay throughout: one on each way of being held, and one that is always refused."""
        for number, (shim, role, job) in enumerate(
            (
                (True, "honest", False),
                (False, "honest", False),
                (False, "honest", True),
                (True, "greedy", False),
            )
        ):
            self._residents.append(self._in_cgroup(shim, role, "kill", number % GPUS, job))

    def settle_witnesses(self) -> None:
        """Each has a card to itself and one share throughout: from `run`, and from the API."""
        worker = self._workers.under_run(["--name", "witness", "--cores", "20"], GPUS, Load())
        gated = self._admit(Tenant("witness", [worker], None, shim=True, fixed_share=20))
        name, cgroup = "kill-witness", self._rig.cgroup("kill-witness")
        worker = self._workers.in_cgroup(cgroup, GPUS + 1, Load(2000, 2), shim=False)
        paused = self._admit(Tenant(name, [worker], CAP_MIB, False, cgroup, fixed_share=40))
        eventually(lambda: self._rig.use(name, GPUS + 1))
        self.patch(paused, {"cores": 40})
        self._residents += [gated, paused]

    def arrive(self, kind: tuple[bool, str] | None = None) -> None:
        rng = self._rng
        if len(self._visitors()) >= MOST_VISITORS:
            self.leave()
        (shim, role), action = kind or rng.choice(KINDS), rng.choice(ACTIONS)
        if kind:
            action = "kill"
        if rng.random() < 0.3:
            self._under_run(shim, role, action)
        else:
            tenant = self._in_cgroup(shim, role, action, rng.randrange(GPUS), rng.random() < 0.4)
            if rng.random() < 0.4:  # An innocent sibling, on any card, which must outlive a kill.
                self._add_sibling(tenant)

    def overrun_unseen(self) -> None:
        """Call it while no agent runs. The next one must drain the tenant, and not kill it."""
        tenant = self._in_cgroup(False, "overrun", "kill", self._rng.randrange(GPUS), job=False)
        tenant.workers[0].signal(signal.SIGUSR1)
        eventually(lambda: tenant.workers[0].report().overran_at_ns)
        tenant.spared = True
        self._counts["overruns with no agent"] += 1

    def leave(self) -> None:
        if visitors := self._visitors():
            self._end(self._rng.choice(visitors))
            self._counts["tenants killed with -9"] += 1

    def clear_visitors(self) -> None:
        for tenant in self._visitors():
            self._end(tenant)

    def tidy(self) -> None:
        for tenant in self._visitors():
            if not tenant.workers:
                self._end(tenant)

    def let_overrun(self) -> None:
        """Only those that the agent has seen within their caps, since it spares any other."""
        for tenant in self._visitors():
            for worker in (each for each in tenant.workers if each.load.role == "overrun"):
                if not worker.report().overran_at_ns and self._is_seen(tenant, worker):
                    worker.signal(signal.SIGUSR1)

    def change_limits(self) -> None:
        tenant = self._any_changeable()
        patch = self._some_of(LIMITS)
        if any(worker.load.role == "overrun" for worker in tenant.workers):
            patch.pop("memory", None)
        self.patch(tenant, patch or {"weight": 3})

    def drop_limits(self) -> None:
        tenant = self._any_changeable()
        if self._ask("DELETE", f"{tenant_path(tenant.name)}/limits", None, "overrides dropped"):
            tenant.overrides, tenant.changed_at = {}, time.monotonic()

    def squeeze(self) -> None:
        """A cap far below use. It must be refused, or with `drain` kill nobody."""
        tenant = self._any_changeable()
        gpus = self._rig.client.exchange("GET", tenant_path(tenant.name))[1].get("gpus", [])
        roles = {worker.load.role for worker in tenant.workers}
        if "overrun" in roles or tenant.spared:
            return
        if any((gpu["memory_bytes"] or 0) > 2 << 30 for gpu in gpus):
            self.patch(tenant, {"memory": "1Gi"}, drain=roles == {"greedy"} or not tenant.shim)

    def change_gpu(self) -> None:
        index, patch = self._rng.randrange(GPUS), self._some_of(GPU_SETTINGS)
        if self._ask("PATCH", gpu_path(str(index)), patch, "GPU changes"):
            overrides = self._checks.gpu_overrides
            overrides[index] = _patched(overrides.get(index, {}), patch)

    def patch(self, tenant: Tenant, patch: dict, drain: bool = False) -> None:
        path = f"{tenant_path(tenant.name)}/limits"
        if self._ask("PATCH", path, patch | {"drain": drain}, "limit changes"):
            tenant.overrides = _patched(tenant.overrides, patch)
            if "memory" in patch:
                tenant.changed_at = time.monotonic()

    def _is_seen(self, tenant: Tenant, worker: Worker) -> bool:
        listed = self._rig.use(tenant.name, worker.gpu).get("processes", ())
        return any(each["pid"] == worker.pid and each["memory_bytes"] for each in listed)

    def _ask(self, method: str, path: str, body: dict | None, what: str) -> bool:
        status, answer = self._rig.client.exchange(method, path, body and json.dumps(body))
        self._counts[what if status == 200 else "requests refused"] += 1
        if status not in (200, 404, 409):
            self._checks.fail("bad answer", f"{method} {path}", f"{answer} for {body}")
        return status == 200

    def _some_of(self, choices: dict) -> dict:
        keys = self._rng.sample(sorted(choices), self._rng.randint(1, 2))
        return {key: self._rng.choice(choices[key]) for key in keys}

    def _load(self, role: str, shim: bool) -> Load:
        """An honest one fills its cap each round."""
        rng, room = self._rng, CAP_MIB - CONTEXT_MIB - ESTIMATE_MIB * shim
        hold, extra = {
            "honest": (room - EXTRA_MIB, EXTRA_MIB),
            "greedy": (room - EXTRA_MIB, 4 * EXTRA_MIB),
            "overrun": (1024, CAP_MIB),
        }[role]
        kernel_us, depth = rng.choice(((2000, 4), (10_000, 1), (5000, 8)))
        return Load(kernel_us, depth, rng.choice((0, 0, 50_000)), hold, extra, role)

    def _in_cgroup(self, shim: bool, role: str, action: str, gpu: int, job: bool) -> Tenant:
        name = f"{action}-{next(self._numbers)}"
        cgroup = self._rig.cgroup(name)
        worker = self._workers.in_cgroup(
            cgroup, gpu, self._load(role, shim), shim=shim, job=job, wrapped=self._wraps(shim)
        )
        return self._admit(Tenant(name, [worker], CAP_MIB, shim, cgroup, action == "warn"))

    def _add_sibling(self, tenant: Tenant) -> None:
        """Only an overrunner leaves room for one on its own card."""
        first = tenant.workers[0]
        gpu = first.gpu if first.load.role == "overrun" else (first.gpu + 1) % GPUS
        load = Load(hold_mib=2, role=first.load.role if tenant.shim else "honest")
        tenant.workers.append(self._workers.in_cgroup(tenant.cgroup, gpu, load, shim=tenant.shim))

    def _under_run(self, shim: bool, role: str, action: str) -> None:
        rng, name = self._rng, f"run{next(self._numbers)}"
        share = rng.choice(("--cores 10", "--cores 30", "--weight 2", "--priority high", ""))
        flags = f"--name {name} --memory {CAP_MIB}Mi --on-overrun {action} {share}".split()
        flags += [] if shim else ["--no-shim"]
        log = self._workers.log  # which others write to as well
        known = log.stat().st_size
        worker = self._workers.under_run(
            flags, rng.randrange(GPUS), self._load(role, shim), self._wraps(shim)
        )
        if worker.pid:
            self._admit(Tenant(name, [worker], CAP_MIB, shim, spared=action == "warn"))
        elif "no room" in (said := log.read_bytes()[known:].decode()):
            self._counts["runs refused"] += 1
        else:
            self._checks.fail("crash", name, f"it did not start: {said}")

    def _wraps(self, shim: bool) -> bool:
        return not shim and next(self._wrapping)

    def _admit(self, tenant: Tenant) -> Tenant:
        self._checks.tenants.append(tenant)
        self._counts["wrapped jobs"] += tenant.workers[0].is_wrapped
        way = "gate" if tenant.shim else "pause"
        self._counts[f"tenants: {tenant.workers[0].load.role}, {way}"] += 1
        return tenant

    def _any_changeable(self) -> Tenant:
        return self._rng.choice([t for t in self._checks.tenants if not t.fixed_share])

    def _visitors(self) -> list[Tenant]:
        return [t for t in self._checks.tenants if t not in self._residents]

    def _end(self, tenant: Tenant) -> None:
        self._checks.watch()  # It may have died already, and wrongly.
        self._checks.tenants.remove(tenant)
        for worker in tenant.workers:
            if self._rng.random() < 0.3:  # `run` then has no chance to clean up.
                worker.launcher.kill()
            worker.signal(signal.SIGKILL)
            worker.launcher.wait(10)
            eventually(lambda worker=worker: not worker.is_alive())  # It may outlast a wrapper.
        if tenant.cgroup:
            cgroupfs.remove_empty(MOUNTS.folder(tenant.cgroup))


def _patched(overrides: dict, patch: dict) -> dict:
    return {key: value for key, value in (overrides | patch).items() if value is not None}
