"""Sets a node up as a service that limits containers, and takes that down again."""

from collections.abc import Callable
from pathlib import Path

from gpuwarden.host.paths import Paths
from gpuwarden.install.steps import install, uninstall

__all__ = ["install", "roll_back", "uninstall"]


def roll_back(
    paths: Paths, config: Path | None, resume: Callable[[], None], *, dry_run: bool
) -> None:
    """Imported late, since the agent's models would slow every `install`."""
    from gpuwarden.install import rollback

    rollback.roll_back(paths, config, resume, dry_run=dry_run)
