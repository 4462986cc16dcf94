"""`gpuwarden rollback`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli.options import OnlySay
from gpuwarden.cli.suspend import resume_everyone
from gpuwarden.host.paths import Paths


def rollback(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The agent's config.")] = None,
    dry_run: OnlySay = False,
) -> None:
    """Rewrite the config and stored limits for the last release."""
    from gpuwarden.install import roll_back

    paths = Paths.from_environment()
    file = config or paths.found_config()
    roll_back(paths, file, lambda: resume_everyone(paths), dry_run=dry_run)
