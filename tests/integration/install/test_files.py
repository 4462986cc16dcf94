"""What install and uninstall do to files, on a temporary root."""

import os
import re
import shutil
import stat
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import gpuwarden
from gpuwarden.config import Config, load_config
from gpuwarden.errors import UserError
from gpuwarden.host.native import native_path
from gpuwarden.install import interpreter, layout
from loopback import make_certificate
from needs import need_root
from rig import GPUWARDEN

SHIM = "libgpuwarden-shim.so"


def files_in(scratch) -> set[str]:
    return {f"/{path.relative_to(scratch.root)}" for path in scratch.snapshot() if path.is_file()}


def test_both_can_be_repeated_and_a_dry_run_only_tells(scratch, capsys):
    scratch.program("/usr/bin/dockerd")
    scratch.write("/var/lib/gpuwarden/tenants.json", "{}")
    for command in (scratch.install, scratch.uninstall):
        before = scratch.snapshot()
        capsys.readouterr()
        command(dry_run=True)
        foretold = capsys.readouterr().out
        assert scratch.snapshot() == before
        command()
        assert foretold.replace("would ", "").split() == capsys.readouterr().out.split()
        after = scratch.snapshot()
        assert after != before
        command()
        assert scratch.snapshot() == after
    assert files_in(scratch) == {
        "/usr/bin/dockerd",
        "/var/lib/gpuwarden/tenants.json",
        f"{layout.DOCKER_CONFIG}.backup-1",
        *map(str, (layout.CONFIG, layout.DOCKER_CONFIG, layout.RUNC)),
    }


def test_a_strict_umask_does_not_shut_out_rootless_runtimes(scratch):
    before = os.umask(0o077)
    try:
        scratch.install()
    finally:
        os.umask(before)
    closed = [path for path in scratch.snapshot() if not path.stat().st_mode & stat.S_IROTH]
    assert closed == [scratch / layout.CONFIG]


def test_a_new_shim_goes_beside_the_old_one(scratch, tmp_path, monkeypatch):
    scratch.install()
    old = layout.LIBRARY / (scratch / layout.CURRENT).readlink()
    before = scratch.snapshot(old)
    native = shutil.copytree(native_path(SHIM).parent, tmp_path / "native")
    (native / SHIM).write_text("new")
    monkeypatch.setenv("GPUWARDEN_NATIVE", str(native))
    scratch.install()
    assert (scratch / layout.CURRENT / SHIM).read_text() == "new"
    assert scratch.snapshot(old) == before


def test_a_damaged_release_is_mended(scratch):
    scratch.install()
    (scratch / layout.CURRENT / SHIM).write_text("")
    scratch.install()
    assert (scratch / layout.CURRENT / SHIM).read_bytes() == native_path(SHIM).read_bytes()


def test_an_edited_config_is_never_touched(scratch):
    config = scratch.write(layout.CONFIG, "not even TOML")
    before = scratch.snapshot(layout.CONFIG.parent)
    scratch.install()
    scratch.uninstall()
    assert scratch.snapshot(layout.CONFIG.parent) == before
    assert config.read_text() == "not even TOML"


def test_each_edit_of_the_unit_is_saved_and_a_change_of_flags_is_not_one(scratch, capsys):
    unit, edits = scratch / layout.UNIT, []
    scratch.install(simulate=True)
    assert "agent --simulate\n" in unit.read_text()
    scratch.install()
    assert "--simulate" not in unit.read_text()
    for number, command in enumerate((scratch.install, scratch.uninstall)):
        edits.append(unit.read_text() + f"Nice={number}\n")
        unit.write_text(edits[-1])
        command()
        assert "the unit was edited" in capsys.readouterr().out
    assert [path.read_text() for path in sorted(unit.parent.iterdir())] == edits


def test_a_masked_service_stays_masked(scratch):
    (scratch / layout.UNIT).parent.mkdir(parents=True)
    (scratch / layout.UNIT).symlink_to(os.devnull)
    before = scratch.snapshot()
    with pytest.raises(UserError, match="systemctl unmask"):
        scratch.install()
    scratch.uninstall()
    assert scratch.snapshot() == before


def test_without_systemd_nothing_is_changed(scratch):
    with pytest.raises(UserError, match="--no-start"):
        scratch.install(start=True)
    assert not scratch.snapshot()


def test_a_failed_write_is_one_line_and_leaves_no_draft(scratch):
    scratch.write(layout.CDI_SPEC.parent, "a file, where a folder should be")
    with pytest.raises(UserError, match="etc/cdi"):
        scratch.install()
    assert not [path for path in scratch.snapshot() if "draft" in path.name]


def test_the_configs_examples_pass_the_check(scratch, tmp_path):
    scratch.install()
    assert load_config(scratch / layout.CONFIG) == Config()
    text = re.sub(r"(?m)^#(?=\S)", "", (scratch / layout.CONFIG).read_text())
    for token in ("api-token", "api-read-token", "influxdb-token"):
        (tmp_path / token).write_text(f"sixteen-letters-{token}")
    (tmp_path / "webhook-url").write_text("http://127.0.0.1:9/events")
    make_certificate(tmp_path / "api.crt", tmp_path / "api.key")
    shutil.copy(tmp_path / "api.crt", tmp_path / "influxdb-ca.crt")
    config = tmp_path / "config.toml"
    config.write_text(text.replace(str(layout.CONFIG.parent), str(tmp_path)))
    checked = subprocess.run([*GPUWARDEN, "config", "check", config], capture_output=True)
    assert checked.returncode == 0, checked.stderr
    assert load_config(config).model_fields_set == set(Config.model_fields)


def test_a_package_that_the_unit_would_not_find_is_refused(scratch, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    code = (
        "import pathlib, sys; from gpuwarden.install import install; "
        "install(dry_run=False, simulate=False, start=False, root=pathlib.Path(sys.argv[1]))"
    )
    done = subprocess.run(
        [tmp_path / "bare/bin/python", "-c", code, scratch.root],
        env={"PYTHONPATH": os.pathsep.join([str(Path(gpuwarden.__path__[0]).parent), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert "UserError: the service would not find" in done.stderr
    assert not scratch.snapshot()


@pytest.mark.parametrize("weak", ["venv", "venv/site", "venv/site/module.py"])
@pytest.mark.parametrize(("owner", "group", "mode"), [(1, 0, 0o755), (0, 1, 0o775), (0, 0, 0o757)])
def test_code_that_others_can_change_is_warned_of(scratch, monkeypatch, weak, owner, group, mode):
    need_root()
    site = scratch.write("venv/site/module.py", "").parent
    assert interpreter.writable_by_others([site]) is None
    os.chown(scratch / weak, owner, group)
    (scratch / weak).chmod(mode)
    monkeypatch.setattr(interpreter, "_PACKAGE", site)
    assert f"another user can change {scratch / weak}," in next(interpreter.doubts())
