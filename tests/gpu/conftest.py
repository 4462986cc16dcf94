"""Checks of the product's own targets, on a real GPU. See docs/design/development.md."""

import os
import random
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuwarden.bench.command import new_folder
from gpuwarden.bench.harness.machine import describe_site
from gpuwarden.bench.harness.processes import polling
from gpuwarden.bench.harness.site import open_site
from gpuwarden.errors import UserError
from measuring.record import Record
from measuring.rig import Rig
from measuring.samples import POLL_SECONDS, Samples

RECORD = pytest.StashKey[Record]()


def pytest_addoption(parser):
    add = parser.getgroup("gpuwarden").addoption
    add("--seconds", type=float, default=10, help="sampled in most share cases: 10")
    add("--brief", action="store_true", help="no case samples for longer, so some may miss")
    add("--window", type=float, default=3, help="seconds sampled in most scheduler cases: 3")
    add("--seed", type=int, default=random.randrange(10**6), help="of the mixes: a new one")
    add("--gpu", type=int, default=0, help="its index in nvidia-smi: 0")
    add("--output", type=Path, help="a new folder: one in bench-results/")
    add("--allow-busy", action="store_true", help="run even if others use the GPU")
    add("--simulate", action="store_true", help="try the tests themselves, with no GPU")


def pytest_configure(config):
    if not 3 <= config.option.seconds <= 3600:
        raise pytest.UsageError("--seconds must be from 3 to 3600; fewer give no deviation")
    if not 2 <= config.option.window <= 600:
        raise pytest.UsageError("--window must be from 2 to 600")
    for number in (signal.SIGTERM, signal.SIGHUP):  # Clean up as after Ctrl-C.
        signal.signal(number, signal.default_int_handler)


def pytest_exception_interact(node, call):
    if RECORD in node.config.stash and not call.excinfo.errisinstance(pytest.fail.Exception):
        why, where = call.excinfo.exconly(), str(call.excinfo.getrepr(style="native"))
        print(f"\n{node.name} ERROR {why}", flush=True)
        node.config.stash[RECORD].save(test=node.name, verdict="error", why=why, where=where)


@pytest.fixture(scope="session")
def open_rig(pytestconfig):
    given, rates_alone = pytestconfig.option, {}

    @contextmanager
    def open_rig(name):
        (logs := output / "logs" / name).mkdir(parents=True, exist_ok=True)
        with Rig(site, samples, rates_alone, logs) as rig:
            yield rig

    try:
        output = new_folder(given.output, "targets")
        with open_site(
            given.gpu, None, simulate=given.simulate, allow_busy=given.allow_busy
        ) as site:
            folders = str(Path(__file__).parent), os.environ.get("PYTHONPATH")
            site.environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
            machine, software = describe_site(site)
            setup = {"simulated": site.simulated, "machine": machine, "software": software}
            setup |= {"seconds": given.seconds, "brief": given.brief, "rates_alone": rates_alone}
            setup |= {"window": given.window, "seed": given.seed}
            output.mkdir(parents=True, exist_ok=True)
            pytestconfig.stash[RECORD] = Record(output / "results.json", setup)
            print(f"\n{machine['GPU']}, driver {site.card.driver}")
            print(f"The seed is {given.seed}, and results go to {output}")
            with polling((samples := Samples(site.card)).read, POLL_SECONDS):
                yield open_rig
    except UserError as error:
        pytest.exit(str(error), error.exit_code)


@pytest.fixture
def rig(open_rig, request):
    with open_rig(request.node.name) as rig:
        yield rig


@pytest.fixture
def seconds(pytestconfig):
    """How long to sample, given the least that the case's target needs."""
    given = pytestconfig.option
    return lambda least=0: given.seconds if given.brief else max(given.seconds, least)


@pytest.fixture(scope="session")
def record(open_rig, pytestconfig):
    return pytestconfig.stash[RECORD]


@pytest.fixture
def check(record, request):
    """Print and save the figures, and fail if one misses its target."""

    def check(figures, targets):
        if missed := record.add(request.node.name, figures, targets):
            pytest.fail(f"missed: {', '.join(missed)}", pytrace=False)

    return check


@pytest.fixture(scope="session")
def selected(request):
    """The values of a parameter in the tests that will run, for a fixture to start them at once."""
    calls = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]
    return lambda name: [params[name] for params in calls if name in params]
