"""`gpuwarden bench`: runs the same tenants on each way of sharing a GPU, and compares them."""

from collections.abc import Sequence
from pathlib import Path

__all__ = ["run_bench"]


def run_bench(
    experiment: str,
    *,
    paths: str | None,
    peers: Sequence[str],
    gpu: int,
    simulate: bool,
    allow_busy: bool,
    output: Path | None,
    show: bool,
) -> int:
    """Return the exit code. `experiment` is a file, an example or a folder of results."""
    # Not at the top: the command line and every tenant import this package, and must start quickly.
    from gpuwarden.bench import command
    from gpuwarden.bench.experiment import files
    from gpuwarden.config.files import read_text

    file = files.find(experiment)
    if file.is_dir():
        return command.report_again(file)
    text = read_text(file)
    suite = files.adjusted(files.parse_suite(text, file), paths, peers)
    if show:
        print(text, end="")
        return 0
    folder = command.new_folder(output, file.stem)
    return command.benchmark(suite, folder, gpu, simulate=simulate, allow_busy=allow_busy)
