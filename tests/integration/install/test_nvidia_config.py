"""The config of NVIDIA's container toolkit, on a temporary root."""

import stat
import tomllib
from pathlib import Path

import pytest

from gpuwarden.doctor.containers import check_nvidia_runtime
from gpuwarden.install import layout, nvidia_runtime
from gpuwarden.install.tree import Tree

OURS, TABLE = str(layout.UNDER_NVIDIA), "nvidia-container-runtime"
GENERATED = f"""\
#accept-nvidia-visible-devices-as-volume-mounts = false
disable-require = false

[nvidia-container-cli]
#no-cgroups = false
ldconfig = "@/sbin/ldconfig.real"

[{TABLE}]
#debug = "/var/log/nvidia-container-runtime.log"
#runtimes = ["crun"]
runtimes = ["docker-runc", "runc", "crun"]

[{TABLE}.modes.cdi]
annotation-prefixes = ["cdi.k8s.io/"]
"""
BY_HAND = f"""\
# Ask Zoë before changing runtimes = [ ... ]
  [ {TABLE} ]  # theirs
  runtimes = [
      # first choice
      'runc',   # pinned
      "crun"
  ]
"""
SAVED = {
    "generated": GENERATED,
    "by hand": BY_HAND,
    "on Windows": "\ufeff" + BY_HAND.replace("\n", "\r\n"),
    "in Latin-1": BY_HAND.replace("ë", "\udceb"),
    "dotted": f'{TABLE}."runtimes"=[ "runc" ] # no newline',
    "commented out": GENERATED.replace("\nruntimes", "\n#runtimes"),
    "no table": "[nvidia-container-cli]\r\nno-cgroups = true # for rootless\r\n\r\n",
    "a subtable alone": f"[{TABLE}.modes.csv]\nmount-spec-path = '/etc'",
    "empty": "",
}


@pytest.fixture
def tree(scratch):
    scratch.program("/usr/sbin/runc")
    scratch.write(layout.NVIDIA_CONFIG, GENERATED, 0o640)
    return Tree(scratch.root, dry_run=False)


def settings_in(config: Path) -> dict:
    return tomllib.loads(config.read_bytes().decode("utf-8-sig", "replace"))


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_one_entry_is_added_and_then_every_byte_is_restored(tree, text):
    config, saved = tree.locate(layout.NVIDIA_CONFIG), text.encode(errors="surrogateescape")
    config.write_bytes(saved)
    wanted = settings_in(config)
    wanted.setdefault(TABLE, {}).setdefault("runtimes", ["docker-runc", "runc", "crun"])
    wanted[TABLE]["runtimes"].insert(0, OURS)
    for _ in range(2):
        nvidia_runtime.wrap(tree)
        assert settings_in(config) == wanted
    edited = iter(config.read_bytes())
    assert all(byte in edited for byte in saved)  # in their order
    nvidia_runtime.unwrap(tree)
    assert config.read_bytes() == saved


def test_install_and_uninstall_do_it_and_doctor_follows(scratch, tree):
    config, wrapper = scratch / layout.NVIDIA_CONFIG, scratch / OURS
    scratch.install(dry_run=True)
    assert check_nvidia_runtime(tree).verdict == "warn"
    scratch.install()
    assert check_nvidia_runtime(tree).verdict == "ok" and "runtime=runc\n" in wrapper.read_text()
    scratch.uninstall()
    assert (config.read_text(), stat.S_IMODE(config.stat().st_mode)) == (GENERATED, 0o640)
    assert not wrapper.exists() and list(config.parent.iterdir()) == [config]


def test_the_runtime_that_nvidias_would_have_called_is_the_one_wrapped(scratch, tree):
    nvidia_runtime.wrap(tree)
    scratch.program("/opt/crun")
    listed = ["/opt/absent", "/opt/crun", "runc"]
    config = scratch.write(layout.NVIDIA_CONFIG, f"[{TABLE}]\nruntimes = {[*listed, OURS]}")
    nvidia_runtime.wrap(tree)
    assert settings_in(config)[TABLE]["runtimes"] == [OURS, *listed]
    assert "runtime=/opt/crun\n" in (scratch / OURS).read_text()


@pytest.mark.parametrize(
    ("old", "new", "left"),
    [
        (" # added by gpuwarden", "", {"runtimes": ["docker-runc", "runc", "crun"]}),
        ('"docker-runc", ', "", {"runtimes": ["runc", "crun"]}),
        ('"] # added by gpuwarden', '"] # added by gpuwarden\nmode = "cdi"', {"mode": "cdi"}),
    ],
)
def test_what_was_changed_meanwhile_outlasts_uninstall(scratch, tree, old, new, left):
    config = scratch.write(layout.NVIDIA_CONFIG, "")
    nvidia_runtime.wrap(tree)
    config.write_text(config.read_text().replace(old, new))
    nvidia_runtime.unwrap(tree)
    assert settings_in(config) == {TABLE: left}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[unclosed", "not valid TOML"),
        (f"{TABLE} = 7", "not a table"),
        (f"{TABLE}.runtimes = 'runc'", "not a list"),
        (f"{TABLE}.runtimes = ['absent']", "none of the runtimes"),
        (f"{TABLE} = {{mode = 'cdi'}}", "cannot be edited"),
        (f"{TABLE}.runtimes = ['{layout.RUNC}']", "already calls"),
    ],
)
def test_what_cannot_or_need_not_be_changed_is_left_alone(scratch, tree, capsys, text, cause):
    scratch.program(layout.RUNC)
    scratch.write(layout.NVIDIA_CONFIG, text)
    before = scratch.snapshot()
    nvidia_runtime.wrap(tree)
    nvidia_runtime.unwrap(tree)
    assert cause in capsys.readouterr().out and scratch.snapshot() == before


def test_the_wrapper_stays_while_it_is_the_only_runtime(scratch, tree):
    nvidia_runtime.wrap(tree)
    config = scratch.write(layout.NVIDIA_CONFIG, f"{TABLE}.runtimes = ['{OURS}']")
    nvidia_runtime.unwrap(tree)
    assert OURS in config.read_text() and (scratch / OURS).exists()
