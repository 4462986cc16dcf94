"""`gpuwarden bench`: its flags."""

from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.bench import run_bench
from gpuwarden.cli.options import Simulate


def bench(
    experiment: Annotated[
        str,
        typer.Argument(
            help="A TOML file; an example (default, neighbours, side-by-side, or compare- with "
            "share, mixed, unlimited, latency, overhead or models); "
            "or a folder of results, to make its report again."
        ),
    ] = "default",
    simulate: Simulate = False,
    paths: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Only these, as in gate,mps. alone always runs."),
    ] = None,
    peer: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=LIBRARY", help="A preload library: hami-core or vgpu-manager."),
    ] = None,
    gpu: Annotated[int, typer.Option(min=0, max=1023, help="Its index in nvidia-smi.")] = 0,
    allow_busy: Annotated[
        bool, typer.Option("--allow-busy", help="Run even if others use the GPU.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A new one in bench-results/ by default.")
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Check the file and print it.")] = False,
) -> None:
    """Compare the ways of sharing a GPU, and check this node against thresholds."""
    code = run_bench(
        experiment,
        paths=paths,
        peers=peer or [],
        gpu=gpu,
        simulate=simulate,
        allow_busy=allow_busy,
        output=output,
        show=show,
    )
    raise typer.Exit(code)
