"""The benchmark's agent, paths and deployments, in the hands of a test."""

import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from gpuwarden.bench.experiment.plan import Job
from gpuwarden.bench.experiment.spec import TORCH_LOADS, Experiment, Tenant
from gpuwarden.bench.harness.agent import GPUWARDEN, Agent
from gpuwarden.bench.harness.processes import UnavailableError, has_loaded, sleep_until
from gpuwarden.bench.harness.workers import Worker, dismiss
from gpuwarden.bench.loads import LOADS, PROGRAM
from gpuwarden.bench.results.figures import device_figures
from gpuwarden.bench.results.series import Window
from gpuwarden.bench.running.deployment import Deployment, new_run
from gpuwarden.bench.running.runner import make_path
from gpuwarden.client import tenant_path
from gpuwarden.host.procfs import read_proc_file
from measuring import derived

SHIM = "libgpuwarden-shim"
CAP_MIB = 20000
SETTLE_SECONDS = 2
TIMEOUT = 60
SIGNAL_EVENTS = ("memory_kill", "memory_term")
# PyTorch does not run on the simulator.
STAND_INS = {"train": "steady", "infer": "requests"}
# Each program has its own, so that a tenant compiles for itself and nothing is left behind.
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")
COMPILERS = {
    ".c": ("cc", "-O2", "-ldl"),
    ".cu": ("nvcc", "-O2", "-arch=native", "--default-stream", "per-thread"),
}
serials = itertools.count(1)


def tenant(load, cores=None, **keys):
    return Tenant(name=load, load=load, cores=cores, **keys)


def capped(mib=CAP_MIB, cores=None):
    return ["--memory", f"{mib}Mi", *(["--cores", str(cores)] if cores else [])]


def as_person(uid, report):
    """It has no account. It may read anything, since Python can be in root's home."""
    report.touch()
    shutil.chown(report, uid)
    rights = "+dac_read_search"
    identity = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    return ["setpriv", *identity, f"--inh-caps={rights}", f"--ambient-caps={rights}"]


def watch(start, seconds):
    """Wait until a window has passed."""
    sleep_until(start + seconds)
    return Window(start, start + seconds)


def is_stopped(process):
    return (read_proc_file(process.pid, "stat") or "").rpartition(") ")[2].startswith("T")


def cpu_seconds(processes):
    # The clock that clock_getcpuclockid(3) names: nanoseconds, where /proc has 10 ms ticks.
    return sum(time.clock_gettime((~each.pid << 3) | 2) for each in processes)


def shim_only_in(tenant, plain):
    return has_loaded(tenant.process, SHIM) and not has_loaded(plain.process, SHIM)


class Rig(ExitStack):
    """It has an agent of its own, and leaves nothing running."""

    def __init__(self, site, samples, rates_alone, logs):
        super().__init__()
        self.site, self.card, self.samples = site, site.card, samples
        self.agent = Agent(site, logs)
        self._rates_alone, self.logs = rates_alone, logs
        self._paths, self._workers = {}, []
        self.callback(self._clean_up)

    def _clean_up(self):
        with ExitStack() as last:
            last.callback(self.agent.close)
            for path in self._paths.values():
                last.callback(path.close)
            dismiss(self._workers)
        for worker in self._workers:
            for file in self.site.scratch.glob(f"{worker.name}.*"):
                shutil.copy(file, self.logs)

    def start(self, path, *tenants, loads=LOADS):
        """The tenants do their imports, and leave the card alone until `prepare`."""
        if self.site.simulated:
            tenants = [
                t.model_copy(update={"load": STAND_INS.get(t.load, t.load)}) for t in tenants
            ]
            if loads != LOADS or any(each.load in TORCH_LOADS for each in tenants):
                pytest.skip("needs a real GPU")
        tenants = [t.model_copy(update={"name": f"{t.name}{n}"}) for n, t in enumerate(tenants)]
        experiment = Experiment.model_construct(name="test", tenant=tenants)
        way = self._paths.setdefault(path, make_path(path, self.site, self.agent, {}))
        try:
            way.require(experiment)
        except UnavailableError as error:
            pytest.skip(str(error))
        job = Job(experiment, path, tuple(tenants), repeats=(1,))
        deployment = Deployment(job, way, next(serials), TIMEOUT)
        self.callback(lambda: self._workers.extend(deployment.workers))
        deployment.start(loads)
        return deployment

    def prepare(self, *deployments):
        """Return all of their workers."""
        for deployment in deployments:
            deployment.wait_until_started()
            deployment.deploy()
        return [worker for deployment in deployments for worker in deployment.workers]

    def deploy(self, path, *tenants, loads=LOADS):
        self.prepare(deployment := self.start(path, *tenants, loads=loads))
        return deployment

    def measure(self, deployment, settle, seconds):
        """One repeat, as the benchmark runs it. Return the run, and its window by our clock."""
        if self.agent.is_running():
            self.agent.new_trouble()  # Earlier tests' events, which it has restored.
        run = new_run(deployment.job, repeat=1)
        for kind, detail in deployment.measure(run, (0, settle, seconds), lambda phase: None):
            print(f"\n{kind}: {detail}")
        began = max(worker.stamps[0][0] for worker in deployment.workers)
        return run, Window(began + settle, began + settle + seconds)

    def rate_alone(self, load):
        """Measured once a session, on first use, so ask before anything else is running."""
        if load not in self._rates_alone:
            alone = self.deploy("alone", tenant(load))
            window = self.measure(alone, 0.7, 3)[1]
            self._rates_alone[load] = alone.workers[0].rate(window)
            alone.tear_down(self.logs)
        return self._rates_alone[load]

    def work(self, worker, load, window):
        return 100 * worker.rate(window) / self._rates_alone[load]

    def usage(self, worker, load, window):
        return {"work": self.work(worker, load, window), **self.samples.over(window)}

    def held(self, path, load, share, settle, seconds):
        """The figures of one tenant under a share."""
        self.rate_alone(load)
        deployment = self.deploy(path, tenant(load, share))
        run, window = self.measure(deployment, settle, seconds)
        gauge = {"nvidia-smi's gauge": device_figures(run)["utilisation"]}
        return self.usage(deployment.workers[0], load, window) | gauge

    def alternate(self, plain, tenant, rounds, seconds):
        """Compare two workers in short turns, so that drift in the machine falls on both alike."""
        rates, windows = {tenant: [], plain: []}, {tenant: [], plain: []}
        for _, worker in itertools.product(range(rounds), rates):
            windows[worker].append(watch(worker.go() + 0.4, seconds))
            rates[worker].append(worker.rate(windows[worker][-1]))
            worker.halt()
        busy = [self.samples.over(window)["utilisation"] for window in windows[tenant]]
        return {
            "work": 100 * sum(rates[tenant]) / sum(rates[plain]),
            "utilisation": derived.mean(busy),
            "spread alone, %": derived.spread(rates[plain]),
            "spread as tenant, %": derived.spread(rates[tenant]),
        }

    def spawn(self, name, command, options=None, *, uid=None, **variables):
        """A program of the tests' own: under `gpuwarden run`, unless `options` is None."""
        name, scratch = f"{next(serials):02}-{name}", self.site.scratch
        self.agent.open()
        if options is not None:
            command = [*GPUWARDEN, "run", "--name", name, *options, "--", *command]
        if uid is not None:
            command = [*as_person(uid, scratch / f"{name}.jsonl"), *command]
        caches = {cache: str(scratch / cache / name) for cache in CACHES}
        environment = self.site.environment | caches | variables
        self._workers.append(Worker(name, command, environment, scratch, TIMEOUT))
        return self._workers[-1]

    def program(self, place, *needs, **settings):
        """The command for a load of gpu_loads, or for a source file, which is built."""
        if ":" in place:
            for package in needs:
                if self.site.simulated or not importlib.util.find_spec(package):
                    pytest.skip(f"needs {package} and a real GPU")
            return [*PROGRAM, f"gpu_loads.{place}", json.dumps(settings)]
        source = Path(__file__).parents[1] / "native" / place
        name, *flags = COMPILERS[source.suffix]
        toolkit = f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
        if not (compiler := shutil.which(name) or shutil.which(name, path=toolkit)):
            pytest.skip(f"needs {name}")
        if not (binary := self.site.scratch / source.stem).exists():
            subprocess.run([compiler, source, "-o", binary, *flags], timeout=TIMEOUT, check=True)
        return [str(binary)]

    def limit(self, name, **limits):
        self.agent.client.request("PATCH", f"{tenant_path(name)}/limits", limits)

    def is_gating(self, name):
        return "gate" in self.agent.enforcements(name)

    def held_mib(self, worker):
        return self.card.held_mib().get(worker.process.pid)

    def signals(self, key, value):
        """The events in which the agent signalled that tenant or pid."""
        return [e for e in self.agent.events() if e["kind"] in SIGNAL_EVENTS and e[key] == value]

    def is_unharmed(self, worker):
        return worker.process.is_alive() and not self.signals("tenant", worker.name)
