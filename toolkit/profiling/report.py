"""`profile --report`: accuracy, latency and size on one page, for a reader who has not seen the papers."""

from html import escape
from itertools import pairwise
from pathlib import Path

from toolkit.data.examples import Examples
from toolkit.data.outputs import check_output, has_generator_tag
from toolkit.evaluation.intervals import interval
from toolkit.pages import markup
from toolkit.pages.markup import heading, paragraph, table
from toolkit.profiling import plots
from toolkit.profiling.analysis import Analysis, analyse
from toolkit.profiling.profile import ProfileReport, sample_of
from toolkit.runtime import Classifier, Explanation
from toolkit.runtime.core import NOT_COMPILED

_ANALYSED_TEXTS = 5000
_UNREAD_CHARACTERS = 600  # a longer unread stretch is shown by its two ends
_SELDOM = 0.05  # shuttles a text, below which they are not worth a chart
_STAGES = {
    "gate": "The gate is a fast model that sees which words a text has.",
    "reader": "The reader is an LSTM that takes the words in order.",
    "teacher": "The teacher is a transformer.",
}


def _duration(ms: float) -> str:
    value, unit = (ms * 1000, "µs") if ms < 1 else (ms, "ms")
    return f"{value:,.{int(value < 100)}f}\N{NO-BREAK SPACE}{unit}"


def _summary(timed: ProfileReport, multi_label: bool) -> str:
    first, fastest = timed.batches[0], max(timed.batches, key=lambda batch: batch.texts_per_second)
    figures, call = {}, "one text" if first.batch_size == 1 else f"{first.batch_size:,} texts"
    if timed.accuracy is not None:
        low, high = interval(timed.accuracy, timed.texts)
        name = "Exact matches" if multi_label else "Accuracy"
        figures[name] = f"{timed.accuracy:.1%}", f"95% interval {low:.1%} to {high:.1%}"
    figures |= {
        "Mean latency": (
            _duration(first.mean_ms),
            f"for {call}; 99% of calls take up to {_duration(first.p99_ms)}",
        ),
        "Texts a second": (f"{fastest.texts_per_second:,.0f}", f"at batch size {fastest.batch_size:,}"),
        "Bundle size": (
            f"{timed.size_bytes / 1e6:.1f} MB",
            f"{timed.precision}; loads in {timed.load_ms:.0f} ms",
        ),
        "Memory": (f"{timed.memory_mb:.0f} MB", "for the whole process"),
    }
    return markup.tiles(figures) + paragraph(
        f"Measured on {timed.device}, with the {timed.backend} backend and",
        f"{timed.threads} thread{'s' * (timed.threads > 1)}, over {timed.texts:,} texts.",
        f"The {timed.stage} alone was timed." * (timed.stage != "cascade"),
        NOT_COMPILED * (not timed.compiled),
        timed.caveat,
    )


def _speed(timed: ProfileReport) -> str:
    rows = [
        (f"{b.batch_size:,}", *map(_duration, (b.mean_ms, b.p50_ms, b.p99_ms)), f"{b.texts_per_second:,.0f}")
        for b in timed.batches
    ]
    spread = (
        "Each call goes from raw text to prediction. The slow ones have long texts, or reach a later stage."
    )
    parts = (
        "The cell is the reader's LSTM, the head picks its next window and its answer, and host is Python's own time. "
        "Timing the parts slows them, so they add up to more than the latency."
    )
    figures = [
        (plots.latencies(timed), spread),
        *[(plots.time_by_part(timed), parts)] * (timed.read_fraction > 0),
    ]
    header = ("Batch size", "Mean call", "Median", "99th percentile", "Texts a second")
    return heading("Speed") + table(header, rows, 0) + markup.plots(*figures)


def _stages(timed: ProfileReport, analysis: Analysis) -> str:
    if len(timed.stage_share) < 2:
        return ""
    routing, figures = analysis.routing, []
    header = ["Stage", "Texts it answers", *["Accuracy if it answers all"] * bool(routing)]
    rows = [
        [name, f"{share:.1%}", *([f"{routing.accuracy[name]:.1%}"] if routing else [])]
        for name, share in timed.stage_share.items()
    ]
    if routing:
        caption = (
            "Passing more texts on costs time, and may gain accuracy. The calibrate command moves the bundle along "
            f"this curve, which is measured on {analysis.rows:,} rows."
        )
        figures.append((plots.frontier(routing), caption))
    if (moves := analysis.shuttles) and moves.shuttles_per_text >= _SELDOM and timed.read_fraction:
        caption = (
            "The reader does not read all of a long text. After each window it jumps, or shuttles, to another place: "
            f"{moves.shuttles_per_text:.1f} times a text on average."
        )
        figures.append((plots.distances(moves), caption))
    intro = paragraph(
        "A text goes from stage to stage until one is confident enough.", *map(_STAGES.get, timed.stage_share)
    )
    return heading("Which stage answers") + intro + table(header, rows) + markup.plots(*figures)


def _abstaining(analysis: Analysis) -> str:
    if not (analysis.coverage and analysis.coverage.coverage):
        return ""
    caption = (
        "The model can abstain on the texts that it is least sure of. The fewer it answers, the more of its labels "
        "are right. The option --min-precision of calibrate picks the point."
    )
    return heading("Trading coverage for precision") + markup.plots(
        (plots.coverage(analysis.coverage), caption)
    )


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
    return f'{heading(line, 3)}{_path(found) if found.windows else ""}<p class="text">{"".join(parts)}</p>'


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
        manifest = classifier.bundle.manifest
    key = "Highlighted words are those that the reader would read, in order. Blue arcs jump forward, and red ones back."
    parts = [
        _summary(timed, manifest.multi_label),
        _speed(timed),
        _stages(timed, analysis),
        _abstaining(analysis),
        *([heading("Samples"), paragraph(key * bool(manifest.reader)), *shown] if shown else []),
    ]
    markup.write_page(path, "Profile", parts)
