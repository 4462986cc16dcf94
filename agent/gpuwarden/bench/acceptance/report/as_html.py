"""The report as one HTML file that loads nothing."""

from collections.abc import Sequence
from html import escape
from urllib.parse import quote

from gpuwarden.bench.acceptance.report.blocks import Block, Cell, Heading, Paragraph, Plot, Table
from gpuwarden.text import printable

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 1000px; margin: 0 auto 2em; padding: 0 1em; }
nav { position: sticky; top: 0; padding: .5em 0; background: #fff; font-size: 14px;
      border-bottom: 1px solid #e4e7eb; overflow-x: auto; white-space: nowrap; }
nav a { margin-right: 1.2em; color: #0969da; text-decoration: none; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; }
h2 { margin-top: 2em; padding-bottom: .2em; border-bottom: 2px solid #d1d9e0;
     scroll-margin-top: 2.5em; }
h3 { margin: 1.6em 0 .2em; }
h4 { margin: 1.2em 0 0; }
p { margin: .5em 0; overflow-wrap: anywhere; }
p.note, small { color: #59636e; }
p.note { font-size: 13px; margin: .3em 0; }
p.good, p.bad, p.warning { padding: .6em .9em; border-radius: 6px; font-weight: 600; }
p.good { background: #dafbe1; } p.bad { background: #ffebe9; } p.warning { background: #fff8c5; }
td.good { color: #116329; font-weight: 600; } td.bad { color: #b3261e; font-weight: 600; }
.scroll { overflow-x: auto; margin: 1em 0; }
table { border-collapse: collapse; font-size: 14px; }
th, td { padding: .3em .8em; border-bottom: 1px solid #e4e7eb;
         text-align: left; vertical-align: top; }
th { vertical-align: bottom; border-bottom-color: #818b98; }
tr:hover td { background: #f6f8fa; }
td { overflow-wrap: break-word; max-width: 42em; }
td:first-child, td.number { white-space: nowrap; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
small { display: block; font-size: 11px; }
svg { display: block; max-width: 100%; height: auto; margin: 1em 0;
      border: 1px solid #e4e7eb; border-radius: 6px; }
"""
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def plain(text: str) -> str:
    return escape(printable(text))


def slug(text: str) -> str:
    return quote(text.replace(" ", "-"))


def navigation(blocks: Sequence[Block]) -> str:
    sections = [each.text for each in blocks if isinstance(each, Heading) and each.level == 2]
    links = (f'<a href="#{slug(text)}">{plain(text)}</a>' for text in sections)
    return f"<nav>{' '.join(links)}</nav>"


def cell(each: Cell) -> str:
    spread = f"<small>{plain(each.spread)}</small>" if each.spread else ""
    return f'<td class="{each.style}">{plain(each.text)}{spread}</td>'


def element(block: Block) -> str:
    match block:
        case Heading(level, text):
            anchor = f' id="{slug(text)}"' if level == 2 else ""
            return f"<h{level}{anchor}>{plain(text)}</h{level}>"
        case Paragraph(text, style):
            return f'<p class="{style}">{plain(text)}</p>'
        case Plot():
            return block.svg
        case Table(header, rows):
            columns = zip(header, rows[0], strict=True)
            head = "".join(f'<th class="{c.style}">{plain(name)}</th>' for name, c in columns)
            body = "\n".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
            return f'<div class="scroll"><table>\n<tr>{head}</tr>\n{body}\n</table></div>'


def render(blocks: Sequence[Block]) -> str:
    title = next(block.text for block in blocks if isinstance(block, Heading))
    opening = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        f"<title>{plain(title)}</title>\n<style>{STYLE}</style>",
    ]
    return "\n".join([*opening, navigation(blocks), *map(element, blocks), "</html>\n"])
