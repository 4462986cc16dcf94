"""What a soak can fail on. The truth comes from /proc, the workers and the answers received."""

import math
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field

from gpuwarden.client import tenant_path
from gpuwarden.model.units import parse_size
from rig import Rig
from stress.footprint import footprint
from waiting import eventually
from workers import Worker

# Thread pools start their threads late, and a connection to InfluxDB comes and goes.
# The pacer holds up to four descriptors for each process that it is pausing.
# The scheduler's own bounds are tight, or a leak in it would be lost in the agent's.
SLACK = {
    "memory": 2,
    "descriptors": 1,
    "threads": 2,
    "pacer's descriptors": 12,
    "scheduler's descriptors": 0,
    "scheduler's memory": 1,
}
# A new agent's bounded caches and heaps take about 5 MiB, and over three minutes, to fill.
WARM_AFTER_SECONDS, WARMING_MIB = 240, 6
FREE_FOR = 0.25  # Longer than a period, so that no one is merely having a turn.
SHARE_WITHIN = 5
# Growth this near to an upset may or may not have been seen.
DOUBTFUL_SECONDS = 1.5


@dataclass(frozen=True)
class Patience:
    """In seconds. The last two count from when the agent or NVML was last upset."""

    stall: float = 15  # The longest stop is 5 s, and the longest wait at the gate 10 s.
    resume: float = 2
    kill: float = 10
    cap: float = 3
    share: float = 15


@dataclass(eq=False)
class Tenant:
    name: str
    workers: list[Worker]
    cap_mib: int | None  # its own, beneath any override
    shim: bool
    cgroup: str | None = None
    spared: bool = False  # its overruns only raise a warning, or were out of the agent's sight
    overrides: dict = field(default_factory=dict)  # as acknowledged
    changed_at: float = field(default_factory=time.monotonic)
    fixed_share: int | None = None  # if it has a card to itself, and is never changed again

    def cap_in_force(self) -> int | None:
        override = self.overrides.get("memory")
        return _mib(override) if override else self.cap_mib


def _mib(size: str) -> int:
    return parse_size(size).on_card(None) >> 20


def _set_by_api(view: dict) -> dict:
    given = {key: view[key] for key, source in view["sources"].items() if source == "api"}
    return _comparable(given)


def _comparable(limits: dict) -> dict:
    return {key: _mib(value) if key == "memory" else value for key, value in limits.items()}


class Checks:
    def __init__(self, rig: Rig, patience: Patience) -> None:
        self._rig, self._patience = rig, patience
        self.tenants: list[Tenant] = []
        self.gpu_overrides: dict[int, dict] = {}  # as acknowledged
        self.faults: dict[tuple[str, str], str] = {}  # by kind and subject
        self.right_kills, self.longest_idle, self.slowest_resume = 0, 0.0, 0.0
        self.calm_since = time.monotonic()  # infinite while the agent or NVML is upset
        self._upsets: list[list[float]] = []  # when each began and ended

    def upset(self) -> None:
        if self.calm_since < math.inf:
            self._upsets.append([time.monotonic(), math.inf])
        self.calm_since = math.inf

    def calm(self) -> None:
        self.calm_since = time.monotonic()
        if self._upsets:
            self._upsets[-1][1] = self.calm_since

    def was_calm(self, at: float) -> bool:
        margin = DOUBTFUL_SECONDS
        return not any(began - margin < at < ended + margin for began, ended in self._upsets)

    def fail(self, kind: str, subject: str, detail: str) -> None:
        if (kind, subject) not in self.faults:
            self.faults[kind, subject] = detail
            print(f"{time.strftime('%T')} FAULT {kind}: {subject}: {detail}", flush=True)

    def watch(self) -> None:
        """Needs no agent. Whoever ends a worker on purpose takes it out of its tenant first."""
        for tenant in self.tenants:
            for worker in list(tenant.workers):
                if worker.is_alive():
                    self._watch_living(tenant, worker)
                else:
                    tenant.workers.remove(worker)
                    self._judge_death(tenant, worker)

    def all_run_again(self) -> None:
        """Call it as soon as the agent has been killed or stopped."""
        began = time.monotonic()
        held_at, late = began, {}
        while not late and (now := time.monotonic()) - held_at < FREE_FOR:
            held = {t.name: s for t in self.tenants for w in t.workers if (s := w.held())}
            if held:
                held_at, late = now, held if now - began > self._patience.resume else {}
            time.sleep(0.02)
        self.slowest_resume = max(self.slowest_resume, held_at - began)
        for name, state in late.items():
            self.fail(state, name, f"still so {self._patience.resume} s after the agent went")
        self.witnesses_go_on(began)

    def witnesses_go_on(self, since: float) -> None:
        """Only they have no neighbour to wait for, so a late launch means a fence left shut."""
        before = {t: t.workers[0].report().launches for t in self.tenants if t.fixed_share}
        deadline = max(since + self._patience.resume, time.monotonic() + FREE_FOR)
        for tenant, launches in before.items():
            worker = tenant.workers[0]
            while True:
                is_late = time.monotonic() > deadline  # First, since we may be the slow one.
                # One round may have been past its fence already.
                if worker.report().launches > launches + worker.load.depth:
                    break
                if is_late:
                    detail = f"no launch {self._patience.resume} s after an upset"
                    self.fail("fence shut", tenant.name, detail)
                    break
                time.sleep(0.02)
        self.slowest_resume = max(self.slowest_resume, time.monotonic() - since)

    def all_progress(self) -> None:
        """So that a stall just before the end is not missed."""
        before = {w: w.report().launches for t in self.tenants for w in t.workers}
        deadline = time.monotonic() + self._patience.stall + 0.5
        while time.monotonic() < deadline:
            self.watch()
            if all(w.report().launches > n or not w.is_alive() for w, n in before.items()):
                return
            time.sleep(0.05)

    def limits_kept(self) -> None:
        for tenant in self.tenants:
            status, view = self._rig.client.exchange("GET", tenant_path(tenant.name))
            found = _set_by_api(view["limits"]) if status == 200 else {}
            if status == 200 and "memory" not in found:
                own = view["limits"]["memory"]
                if (own and _mib(own)) != tenant.cap_mib:
                    self.fail("limit lost", tenant.name, f"its cap is {own}, not {tenant.cap_mib}")
            # A cgroup is no tenant until it is seen on a GPU, but a run is one from the start.
            lost = found != _comparable(tenant.overrides) or (status != 200 and not tenant.cgroup)
            if lost and any(worker.is_alive() for worker in tenant.workers):
                self.fail("limit lost", tenant.name, f"{status}, {found} for {tenant.overrides}")
        for gpu in self._rig.gpus():
            found, wanted = _set_by_api(gpu), self.gpu_overrides.get(gpu["index"], {})
            if gpu["uuid"] and found != wanted:
                self.fail("limit lost", f"GPU {gpu['index']}", f"{found} for {wanted}")

    def shares_in_force(self, only_gated: bool = False) -> None:
        """By the card's true figure, since the API could show a share that nothing enforces."""
        for tenant in (
            each for each in self.tenants if each.fixed_share and each.shim >= only_gated
        ):
            worker, deadline = tenant.workers[0], time.monotonic() + self._patience.share
            while True:
                (got,) = self._rig.shares(worker.pid, seconds=1, gpu=worker.gpu)
                if abs(got - tenant.fixed_share) <= SHARE_WITHIN:
                    break
                if time.monotonic() > deadline:
                    detail = f"it gets {got:.0f} for {tenant.fixed_share}"
                    self.fail("share not in force", tenant.name, detail)
                    break

    def caps_arrive(self) -> None:
        """Waits until each worker that looks at its cap has seen the latest."""
        deadline = time.monotonic() + self._patience.stall
        for tenant in (each for each in self.tenants if each.shim and each.cap_in_force()):
            for worker in (each for each in tenant.workers if each.load.extra_mib):
                while worker.is_alive() and worker.report().card_mib != tenant.cap_in_force():
                    if time.monotonic() > deadline:
                        self.fail("cap not in force", tenant.name, "it has never seen it")
                        break
                    time.sleep(0.02)

    def no_cap_lifted(self) -> None:
        for tenant in (each for each in self.tenants if each.shim and each.cap_in_force()):
            for seen in (worker.report().card_mib for worker in tenant.workers):
                if seen > tenant.cap_in_force():
                    self.fail("cap lifted", tenant.name, f"{seen} for {tenant.cap_in_force()} MiB")

    def size(self) -> dict[str, float]:
        """The least of several readings, which leaves out what is open only for a moment."""
        readings = []
        for _ in range(10):
            agent, pacer, scheduler = sizes = eventually(self._footprints)
            memory = {k: sum(size[k] for size in sizes) for k in ("memory", "anonymous memory")}
            own = {f"scheduler's {key}": scheduler[key] for key in ("memory", "descriptors")}
            readings.append(agent | memory | own | {"pacer's descriptors": pacer["descriptors"]})
            time.sleep(0.05)
        return {key: min(reading[key] for reading in readings) for key in readings[0]}

    def no_growth(self, first: dict[str, float], last: dict[str, float], age: float) -> None:
        """`age` is the agent's at the first reading, in seconds."""
        warming = {"memory": WARMING_MIB} if age < WARM_AFTER_SECONDS else {}
        for key, slack in (SLACK | warming).items():
            if last[key] > first[key] + slack:
                self.fail("growth", key, f"from {first[key]:.1f} to {last[key]:.1f}")

    def logs_clean(self) -> None:
        for log in sorted(self._rig.directory.glob("*.log")):
            _, found, rest = log.read_text(errors="replace").partition("Traceback")
            if found:
                self.fail("traceback", log.name, found + rest[:2000])

    def _footprints(self) -> list[dict[str, float]] | None:
        """None while a child is being replaced."""
        rig = self._rig
        pids = rig.agent.pid, rig.pacer_pid(), rig.scheduler_pid()
        with suppress(FileNotFoundError, ProcessLookupError):
            return [footprint(pid) for pid in pids] if all(pids) else None
        return None

    def _watch_living(self, tenant: Tenant, worker: Worker) -> None:
        now, idle, report = time.monotonic(), worker.idle_seconds(), worker.report()
        self.longest_idle = max(self.longest_idle, idle)
        if idle > self._patience.stall:
            self.fail(worker.held() or "no progress", tenant.name, f"no launch for {idle:.0f} s")
        if (at := report.overran_at_ns / 1e9) and not tenant.spared and self.was_calm(at):
            since = max(at, self.calm_since)
            if now - since > self._patience.kill:
                self.fail("missed kill", tenant.name, f"over its cap for {now - since:.0f} s")
        # What the API shows is not enough: the shim must have it too.
        cap = tenant.cap_in_force()
        settled = max(tenant.changed_at, self.calm_since) + self._patience.cap
        if tenant.shim and cap and report.looked_at_ns > settled * 1e9 and report.card_mib != cap:
            self.fail("cap not in force", tenant.name, f"it sees {report.card_mib} for {cap} MiB")

    def _judge_death(self, tenant: Tenant, worker: Worker) -> None:
        code = worker.launcher.wait(10)
        killed = code in (-signal.SIGKILL, -signal.SIGTERM, 128 + 9, 128 + 15)
        if killed and worker.report().overran_at_ns and not tenant.spared:
            self.right_kills += 1
        else:
            self.fail("wrong kill" if killed else "crash", tenant.name, f"{code}, {worker.load}")
