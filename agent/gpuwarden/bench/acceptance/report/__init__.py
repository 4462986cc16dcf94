"""The files that people and scripts read, made from a benchmark's records."""

from collections.abc import Iterator, Sequence

from gpuwarden.bench.acceptance.records import Metadata, Run
from gpuwarden.bench.acceptance.report import as_html, as_json, as_markdown, outline
from gpuwarden.bench.acceptance.report.blocks import Plot
from gpuwarden.bench.acceptance.summary import Summary


def documents(
    metadata: Metadata, summary: Summary, runs: Sequence[Run]
) -> Iterator[tuple[str, str]]:
    """Each file's name and text."""
    yield "summary.json", as_json.render(metadata, summary)
    blocks = list(outline.blocks(metadata, summary, runs))
    yield from ((block.file, block.svg) for block in blocks if isinstance(block, Plot))
    yield "summary.md", as_markdown.render(blocks)
    yield "report.html", as_html.render(blocks)
