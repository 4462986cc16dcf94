"""A user's own Podman, whose socket is off."""

from contextlib import closing

import pytest

from logs import expect_no_crash
from runtimes.bed import BEYOND_CAP, Bed, cores, memory
from runtimes.engines import RootlessPodman
from runtimes.images import reference
from runtimes.sandbox import Sandbox


@pytest.fixture(scope="module")
def shared_bed(images):
    with closing(Sandbox()) as sandbox:
        sandbox.start(hybrid=False)
        bed = Bed(sandbox, RootlessPodman(sandbox), images)
        bed.start()
        yield bed
        expect_no_crash(sandbox.log("agent"))


def test_its_labels_and_variables_are_read_and_it_gets_the_shim(bed):
    flags = (cores(30), "--env=CUDA_DEVICE_MEMORY_LIMIT=2g")
    container = bed.run("own", *flags, command=BEYOND_CAP)
    container.await_slice_and_gate(2048)
    assert f"Uid:\t{RootlessPodman.USER}\t" in container.proc_file("status")
    assert container.use()["limits"]["cores"] == 30
    assert not bed.events("limit_unreadable")


def test_it_is_found_among_many_with_long_labels(bed):
    """Which give its database pages of every kind."""
    for number in range(12):
        bed.sandbox.run(
            "podman", "create", f"--label=n={'x' * 900 * number}", reference("glibc"), "sh"
        )
    container = bed.idle("long", f"--label=about={'x' * 20_000}", memory("3Gi"))
    assert container.allocate(1)["total_mib"] == 3072
