from contextlib import closing
from pathlib import Path

import pytest

from cluster.cluster import Cluster
from cluster.images import build_agent_image, build_pod_images
from cluster.machine import Machine
from cluster.pods import Pods
from cluster.release import Release
from gpuwarden.sim import SimulatedGpu
from logs import expect_no_crash

pytest.register_assert_rewrite(
    *(f"integration.cluster.{file.stem}" for file in Path(__file__).parent.glob("cases_*.py"))
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With two cards and no agent."""
    with closing(Machine()) as machine:
        machine.boot()
        cluster = Cluster(machine)
        folder = tmp_path_factory.mktemp("images")
        cluster.start([SimulatedGpu()] * 2, lambda: build_pod_images(folder))
        yield cluster


@pytest.fixture(scope="module")
def release(cluster, tmp_path_factory):
    cluster.load(build_agent_image(tmp_path_factory.mktemp("images")))
    with closing(Release(cluster)) as release:
        yield release
        expect_no_crash(release.log())


@pytest.fixture
def pods(cluster):
    pods = Pods(cluster)
    yield pods
    pods.delete_all()
