"""One HTML page that needs no other file and runs no script. Every function here escapes the text that it is given."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from toolkit.data.outputs import GENERATOR_TAG
from toolkit.pages.charts import Panel, as_svg
from toolkit.runtime.bundle.atomic import atomic_file

_HEAD = f"""<!doctype html><html lang="en"><meta charset="utf-8">{GENERATOR_TAG}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2730; background: #fff; max-width: 62rem; margin: 1.5rem auto;
  padding: 0 1rem }
h1, h3, p { overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #d5dde2 }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(9.5rem, 1fr)); gap: .6rem }
.tiles div { background: #f1f5f7; border-radius: 6px; padding: .5rem .8rem }
.tiles b { display: block; font-size: 1.4rem }
small, figcaption, .text { color: #55636d }
.tiles small { display: block }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0 } figure img { width: 100% } figcaption { font-size: .9rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; margin: .5rem 0 1rem; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #e4eaee }
td small { display: block; white-space: nowrap }
.name { text-align: left; overflow-wrap: anywhere; min-width: 6rem; unicode-bidi: plaintext }
.matrix td, .matrix th { padding: .15rem .3rem; text-align: center; min-width: 1.3rem; font-size: .85rem }
.matrix .name { text-align: left; min-width: 8rem; position: sticky; left: 0; background: #fff }
.text { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext }
mark { background: #ffe9a8; color: #1c2730 } sup { color: #b0480c; font-weight: 700 }
svg { width: 100%; height: auto } svg path { fill: none; stroke-width: 1.5 } svg text { font-size: 11px }
@media (max-width: 30rem) { table { font-size: .8rem } th, td { padding: .2rem .25rem } td small { font-size: .6rem } }
"""

Figure = tuple[str, str]  # a value, and a remark in small print


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def paragraph(*sentences: str | None) -> str:
    """Of those that are not empty."""
    return f"<p>{escape(' '.join(filter(None, sentences)))}</p>" if any(sentences) else ""


def tiles(figures: Mapping[str, Figure]) -> str:
    boxes = (
        f"<div>{escape(name)}<b>{escape(value)}</b><small>{escape(remark)}</small></div>"
        for name, (value, remark) in figures.items()
    )
    return f'<div class="tiles">{"".join(boxes)}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[str | Figure]], names: int = 1) -> str:
    """The first `names` columns hold words, and the rest numbers."""

    def cell(tag: str, place: int, content: str | Figure) -> str:
        inside = (
            escape(content)
            if isinstance(content, str)
            else "{}<small>{}</small>".format(*map(escape, content))
        )
        return f"<{tag}{' class=name' * (place < names)}>{inside}</{tag}>"

    lines = (
        "".join(cell("td" if number else "th", *pair) for pair in enumerate(row))
        for number, row in enumerate((header, *rows))
    )
    return f'<div class="wide"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def plots(*figures: tuple[Panel, str]) -> str:
    """Each panel above its caption."""
    images = (
        f'<figure><img alt="" src="data:image/svg+xml;base64,{base64.b64encode(as_svg(panel)).decode()}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for panel, caption in figures
    )
    return f'<div class="plots">{"".join(images)}</div>'


def write_page(path: str | Path, title: str, parts: Iterable[str]) -> None:
    page = f"{_HEAD}<title>{escape(title)}</title><style>{_STYLE}</style>{heading(title, 1)}{''.join(parts)}</html>\n"
    with atomic_file(path) as draft:
        draft.write_text(page, "utf-8", "replace")
