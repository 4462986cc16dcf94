"""`gpuwarden bench`: its flags."""

from pathlib import Path
from typing import Annotated

import typer

from gpuwarden.cli.options import Simulate


def bench(
    experiment: Annotated[
        str,
        typer.Argument(
            help="A TOML file; an example (default, neighbours, side-by-side); "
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
    from gpuwarden.bench.acceptance import command, files
    from gpuwarden.bench.acceptance.results import Results
    from gpuwarden.config import read_text

    file = files.find(experiment)
    if file.is_dir():
        raise typer.Exit(command.report(Results.read(file)))
    text = read_text(file)
    suite = files.adjusted(files.parse_suite(text, file), paths, peer or [])
    if show:
        print(text, end="")
        return
    folder = command.new_folder(output, file.stem)
    raise typer.Exit(
        command.benchmark(suite, folder, gpu, simulate=simulate, allow_busy=allow_busy)
    )
