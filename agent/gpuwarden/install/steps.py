"""`gpuwarden install` and `uninstall`, step by step."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwarden.errors import UserError
from gpuwarden.host.paths import Paths
from gpuwarden.install import (
    docker,
    host,
    interpreter,
    layout,
    library,
    nvidia_runtime,
    reloading,
    systemctl,
    unit,
)
from gpuwarden.install.tree import Tree

DOCKER_SERVICE = "docker.service"


def install(
    *,
    dry_run: bool,
    simulate: bool,
    start: bool,
    on_host: bool | None = None,
    root: Path = Path("/"),
) -> None:
    """With `on_host` unsaid it stays as it is, so that an upgrade takes no job's shim away."""
    with _changing(root, dry_run=dry_run) as tree:
        if on_host := host.is_installed(tree) if on_host is None else on_host:
            host.require_supported()
        interpreter.require_reachable()
        unit_file = unit.render(simulate=simulate)
        if unit.is_masked(tree):
            raise UserError("the service is masked; run `systemctl unmask gpuwarden`")
        if start and not dry_run:
            _require_startable(tree)
        use_systemd = start and systemctl.is_running(tree)
        if use_systemd:
            reloading.require_harmless(unit.command(unit_file))
        for doubt in interpreter.doubts():
            tree.say("warning", doubt)

        library.put(tree)
        if tree.has(layout.CONFIG):
            tree.say("keep", layout.CONFIG)
        else:
            tree.write(layout.CONFIG, layout.template("config.toml"), 0o640)  # It may get tokens.
        unit.save_if_edited(tree)
        unit_changes = tree.read(layout.UNIT) != unit_file
        tree.write(layout.UNIT, unit_file)
        docker_is_wrapped = docker.wrap_default(tree)
        nvidia_runtime.wrap(tree)
        if not on_host:
            host.remove(tree, use_systemd=use_systemd)

        if start:
            tree.link(layout.ENABLED, str(layout.UNIT))  # `systemctl enable` would reload systemd.
            if use_systemd:
                reloading.reload_if_needed(tree, unit_changes=unit_changes)
            systemctl.run(tree, "restart", layout.SERVICE)
        if docker_is_wrapped:
            _reload_docker(tree, use_systemd=use_systemd)
        if on_host:
            host.put(tree, use_systemd=use_systemd)


def uninstall(*, dry_run: bool, root: Path = Path("/")) -> None:
    with _changing(root, dry_run=dry_run) as tree:
        use_systemd = systemctl.is_running(tree)
        has_unit = tree.has(layout.UNIT) and not unit.is_masked(tree)
        host.remove(tree, use_systemd=use_systemd)
        # Before its files go, since stopping runs the installed pacer.
        if use_systemd and (has_unit or systemctl.is_active(layout.SERVICE)):
            systemctl.run(tree, "stop", layout.SERVICE)
        tree.remove(layout.ENABLED)
        if has_unit:
            unit.save_if_edited(tree)
            tree.remove(layout.UNIT)
        else:
            tree.say("skip", layout.SERVICE, "it is not installed")
        if use_systemd and has_unit:
            reloading.reload_if_needed(tree, unit_changes=True)
        docker_changed = docker.restore_default(tree)
        nvidia_runtime.unwrap(tree)
        library.remove(tree)
        for path in (layout.CONFIG, layout.UNIT.with_suffix(".service.d"), Paths().state):
            if tree.has(path):
                tree.say("keep", path)
        if docker_changed:
            _reload_docker(tree, use_systemd=use_systemd)


@contextmanager
def _changing(root: Path, *, dry_run: bool) -> Iterator[Tree]:
    if not dry_run and root == Path("/") and os.geteuid() != 0:
        raise UserError("only root can change the node; use sudo, or look first with --dry-run")
    try:
        yield Tree(root, dry_run)
    except OSError as error:
        where = error.filename2 or error.filename or "a file"
        raise UserError(
            f"cannot use {where}: {error.strerror}; mend that and run the command again"
        ) from None


def _require_startable(tree: Tree) -> None:
    if not systemctl.is_running(tree):
        raise UserError(
            "systemd is not running; add --no-start, and run `gpuwarden agent` yourself"
        )
    # The service would fail over and over, and each time release that agent's tenants.
    if is_locked(Paths().lock) and not systemctl.is_active(layout.SERVICE):
        raise UserError("an agent is running outside the service; stop it first")


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _reload_docker(tree: Tree, *, use_systemd: bool) -> None:
    """Never a restart, which would end its containers."""
    if use_systemd and systemctl.is_active(DOCKER_SERVICE):
        systemctl.run(tree, "reload", DOCKER_SERVICE)
    else:
        tree.say("skip", "reloading Docker", "if dockerd is running, send it SIGHUP")
