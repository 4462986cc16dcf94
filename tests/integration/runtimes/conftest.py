from contextlib import closing

import pytest

from logs import expect_no_crash
from runtimes.bed import Bed
from runtimes.engines import ENGINES
from runtimes.images import build_images
from runtimes.sandbox import Sandbox, need_runtimes


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    need_runtimes()
    return build_images(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def shared_bed(runtime, images):
    """One for each module and runtime. A module overrides `runtime` if it needs only one."""
    with closing(Sandbox()) as sandbox:
        sandbox.start(hybrid=ENGINES[runtime].hybrid_cgroups)
        bed = Bed(sandbox, ENGINES[runtime](sandbox), images)
        bed.start()
        yield bed
        expect_no_crash(sandbox.log("agent"))


@pytest.fixture(scope="module", params=ENGINES)
def runtime(request):
    return request.param


@pytest.fixture
def bed(shared_bed):
    """With no containers."""
    yield shared_bed
    shared_bed.remove_all()
