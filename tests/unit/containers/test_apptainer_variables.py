"""What `run` tells Apptainer, beside what the user has told it."""

import csv
from pathlib import Path

from gpuwarden.inject.apptainer import with_shim, without_shim

OWN = {"SINGULARITY_MOUNT": "src=/data,dst=/data", "APPTAINERENV_LD_AUDIT": "/own.so", "A": "b"}


def test_the_users_own_settings_stay_under_both_names():
    given = with_shim(OWN, Path("/lib"), Path("/sockets"))
    assert given["APPTAINER_MOUNT"] == given["SINGULARITY_MOUNT"]
    assert given["APPTAINER_MOUNT"].startswith("src=/data,dst=/data\nsrc=/sockets,")
    assert given["APPTAINERENV_LD_AUDIT"].startswith("/own.so:/")
    assert OWN.items() <= without_shim(given).items()


def test_an_inner_run_replaces_or_removes_what_an_outer_one_set():
    outer, inner = (Path("/old"), Path("/old/sockets")), (Path("/new"), Path("/new/sockets"))
    assert with_shim(with_shim({}, *outer), *inner) == with_shim({}, *inner)
    assert without_shim(with_shim({"A": "b"}, *outer)) == {"A": "b"}


def test_a_path_may_hold_commas_and_quotes():
    mounts = with_shim({}, Path("/lib"), Path('/a,"b"'))["APPTAINER_MOUNT"]
    assert next(csv.reader(mounts.splitlines()))[0] == 'src=/a,"b"'
