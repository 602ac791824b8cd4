"""`profile --report`: one HTML page that needs no other file, runs no script and escapes every user's text."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from itertools import pairwise
from pathlib import Path

from toolkit.data.examples import Examples
from toolkit.data.outputs import GENERATOR_TAG, check_output, has_generator_tag
from toolkit.profiling import plots
from toolkit.profiling.analysis import Analysis, analyse
from toolkit.profiling.profile import ProfileReport, sample_of
from toolkit.runtime import Classifier, Explanation
from toolkit.runtime.bundle.atomic import atomic_file
from toolkit.runtime.core import NOT_COMPILED

_ANALYSED_TEXTS = 5000
_UNREAD_CHARACTERS = 600  # a longer unread stretch is shown by its two ends
_HEAD = (
    f'<!doctype html><html lang="en"><meta charset="utf-8">{GENERATOR_TAG}'
    + """
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>shuttle-toolkit profile</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2730; background: #fff; max-width: 66rem; margin: 2rem auto;
  padding: 0 1rem }
h2 { margin-top: 2rem; border-bottom: 1px solid #d5dde2 }
.figures { display: flex; flex-wrap: wrap; gap: .6rem }
.figures div { background: #f1f5f7; border-radius: 6px; padding: .5rem 1rem; flex: 1 }
.figures b { display: block; font-size: 1.4rem; white-space: nowrap }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); gap: 1rem }
.plots img { width: 100% }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .9rem; text-align: right; border-bottom: 1px solid #e4eaee }
.text { white-space: pre-wrap; overflow-wrap: anywhere; color: #66747e; unicode-bidi: plaintext }
mark { background: #ffe9a8; color: #1c2730 } sup { color: #b0480c; font-weight: 700 }
svg { width: 100%; height: auto } svg path { fill: none; stroke-width: 1.5 } svg text { font-size: 11px }
</style>
"""
)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + line("th", header) + "".join(line("td", row) for row in rows) + "</table>"


def _plots(panels: dict[str, plots.Panel]) -> str:
    sources = {name: base64.b64encode(plots.as_svg(panel)).decode() for name, panel in panels.items()}
    images = (f'<img alt="{name}" src="data:image/svg+xml;base64,{data}">' for name, data in sources.items())
    return f'<div class="plots">{"".join(images)}</div>'


def _summary(timed: ProfileReport) -> str:
    first, fastest = timed.batches[0], max(timed.batches, key=lambda batch: batch.texts_per_second)
    figures = {} if timed.accuracy is None else {"accuracy": f"{timed.accuracy:.1%}"}
    figures |= {
        f"a call, batch {first.batch_size}": f"{first.mean_ms * 1000:,.0f} µs",
        f"texts/s, batch {fastest.batch_size}": f"{fastest.texts_per_second:,.0f}",
        **{f"answered by the {name}": f"{share:.1%}" for name, share in timed.stage_share.items()},
        "bundle": f"{timed.size_bytes / 1e6:.1f} MB",
        "process": f"{timed.memory_mb:.0f} MB",
    }
    setting = (
        f"{timed.device}. Backend {timed.backend} ({timed.provider}), {timed.precision}, {timed.threads} thread(s), "
        f"stage {timed.stage}, {timed.texts:,} texts. Loaded in {timed.load_ms:.0f} ms."
    ) + "".join(f" {note}" for note in (not timed.compiled and NOT_COMPILED, timed.caveat) if note)
    tiles = "".join(f"<div><b>{value}</b>{escape(name)}</div>" for name, value in figures.items())
    return f'<h1>Profile</h1><p>{escape(setting)}</p><div class="figures">{tiles}</div>'


def _speed(timed: ProfileReport, analysis: Analysis) -> str:
    panels = {"Accuracy against latency": plots.frontier(analysis.routing)} if analysis.routing else {}
    panels |= {"Latency distribution": plots.latencies(timed), "Time by stage": plots.time_by_part(timed)}
    if analysis.routing:
        panels["Accuracy against time saved"] = plots.strategies(analysis.routing)
    basis = f"<p>The accuracy curves are over {analysis.rows:,} rows.</p>"
    return (
        "<h2>Speed</h2>"
        + (basis if analysis.routing else "")
        + _plots(panels)
        + _table(timed.LATENCY_COLUMNS, timed.latency_rows())
    )


def _behaviour(analysis: Analysis) -> str:
    parts, panels = [], {}
    if routing := analysis.routing:
        both, gate, reader, neither = (f"{share:.1%}" for share in routing.confusion.values())
        parts.append(
            _table(
                ("", "reader right", "reader wrong"),
                [("gate right", both, gate), ("gate wrong", reader, neither)],
            )
        )
        panels["Accuracy by confidence"] = plots.confidence(routing)
    if moves := analysis.shuttles:
        parts.append(
            f"<p>Given every text, the reader makes {moves.shuttles_per_text:.1f} shuttles in each.</p>"
        )
        panels["Distance of each shuttle"] = plots.distances(moves)
    return f"<h2>Gate and reader</h2>{''.join(parts)}{_plots(panels)}" if panels else ""


def _abstaining(analysis: Analysis) -> str:
    if analysis.coverage is None:
        return ""
    advice = (
        "<p>The fewer texts it answers, the more of its labels are right. "
        "<code>toolkit calibrate --min-precision</code> picks the point.</p>"
    )
    return f"<h2>Abstaining</h2>{advice}{_plots({'Precision against coverage': plots.coverage(analysis.coverage)})}"


def _path(found: Explanation) -> str:
    """The text as a line, its windows as bars, forward jumps as arcs above and backward ones below."""
    scale = 980 / max(found.prediction.tokens_total, 1)
    spans = [(10 + start * scale, 10 + end * scale) for start, end in found.windows]
    shapes = ['<path d="M10 40H990" stroke="#b8c4cc"/>']
    for number, (start, end) in enumerate(spans, 1):
        shapes.append(
            f'<rect x="{start:.1f}" y="32" width="{max(end - start, 1):.1f}" height="16" fill="#ffd75e" opacity=".75"/>'
        )
        shapes.append(f'<text x="{(start + end) / 2:.1f}" y="44" text-anchor="middle">{number}</text>')
    for (_, end), (landing, _) in pairwise(spans):
        edge, bend, colour = (32, -20, "#0072b2") if landing >= end else (48, 100, "#c0392b")
        shapes.append(
            f'<path d="M{end:.1f} {edge}Q{(end + landing) / 2:.1f} {bend} {landing:.1f} {edge}" stroke="{colour}"/>'
        )
        shapes.append(f'<circle cx="{landing:.1f}" cy="{edge}" r="2.5" fill="{colour}"/>')
    return f'<svg viewBox="0 0 1000 80" role="img" aria-label="the windows and jumps">{"".join(shapes)}</svg>'


def _sample(found: Explanation, labels: list[str] | None) -> str:
    parts, before = [], []
    for text, numbers in found.stretches():
        if not numbers and len(text) > _UNREAD_CHARACTERS:
            text = f"{text[: _UNREAD_CHARACTERS // 2]} […] {text[-_UNREAD_CHARACTERS // 2 :]}"
        parts += [f"<sup>{number} </sup>" for number in numbers if number not in before]
        parts.append(f"<mark>{escape(text)}</mark>" if numbers else escape(text))
        before = numbers
    answer = found.prediction
    line = f"{answer.verdict()}, by the {answer.stage}"
    line += "" if labels is None else f"; labelled {', '.join(labels) or 'with nothing'}"
    return f'<h3>{escape(line)}</h3>{_path(found)}<p class="text">{"".join(parts)}</p>'


def write_report(
    path: str | Path,
    bundle: str | Path,
    examples: Examples,
    timed: ProfileReport,
    samples: int = 0,
    force: bool = False,
) -> None:
    """The page holds no text from `examples` unless `samples` asks for some."""
    check_output(path, [examples.source, bundle], has_generator_tag, force)
    examples = sample_of(examples, _ANALYSED_TEXTS)
    with Classifier.load(bundle, timed.backend, timed.threads) as classifier:
        analysis = analyse(classifier, examples, batch_size=timed.batches[0].batch_size)
        shown = [
            _sample(classifier.explain(item), examples.label_sets()[row] if examples.labels else None)
            for row, item in enumerate(examples.items[:samples])
        ]
    key = "<h2>Samples</h2><p>What the reader reads, in order: blue arcs jump forward and red ones back.</p>"
    page = (
        _HEAD
        + _summary(timed)
        + _speed(timed, analysis)
        + _behaviour(analysis)
        + _abstaining(analysis)
        + (key if shown else "")
        + "".join(shown)
    )
    with atomic_file(path) as draft:
        draft.write_text(page + "</html>\n", "utf-8", "replace")
