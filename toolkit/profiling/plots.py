"""The plots, each a function that draws on one set of axes. No user's text reaches them."""

import numpy as np

from toolkit.evaluation.shuttles import ShuttleAnalysis
from toolkit.pages.charts import Panel
from toolkit.profiling.coverage import CoverageAnalysis
from toolkit.profiling.profile import ProfileReport
from toolkit.profiling.routing import OUTCOMES, RoutingAnalysis
from toolkit.runtime.errors import needs_extra

with needs_extra("tools"):
    from matplotlib.axes import Axes
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

_OUTCOME_COLOURS = ("#b8c4cc", "#0072b2", "#e69f00", "#c0392b")


def _logarithmic(axes: Axes) -> None:
    """The x axis, with plain numbers."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


def frontier(routing: RoutingAnalysis) -> Panel:
    def draw(axes: Axes) -> None:
        points, chosen = routing.frontier, routing.operating_point
        axes.plot([p.latency_ms * 1000 for p in points], [p.accuracy for p in points], label="all thresholds")
        axes.plot(chosen.latency_ms * 1000, chosen.accuracy, "o", color="#c0392b", label="this bundle")
        axes.set(title="Accuracy against latency", xlabel=f"µs a text, batch {routing.batch_size}")
        _logarithmic(axes)
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return draw


def coverage(found: CoverageAnalysis) -> Panel:
    def draw(axes: Axes) -> None:
        axes.plot(found.coverage, found.precision, label="abstaining more or less")
        if found.own_precision is not None:
            axes.plot(found.own_coverage, found.own_precision, "o", color="#c0392b", label="this bundle")
        axes.set(title="Precision against coverage", xlabel="texts answered", ylabel="labels that are right")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))

    return draw


def strategies(routing: RoutingAnalysis) -> Panel:
    def draw(axes: Axes) -> None:
        for name, strategy in routing.strategies.items():
            axes.plot(strategy.time_saved, strategy.accuracy, label=f"{name} (SUC {strategy.suc:.1%})")
        axes.set(title="Accuracy against time saved", xlabel="share of the reader's time saved")
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return draw


def confidence(routing: RoutingAnalysis) -> Panel:
    def draw(axes: Axes) -> None:
        for stage, bins in routing.confidence_bins.items():
            axes.plot([b.confidence for b in bins], [b.accuracy for b in bins], "o-", label=stage)
        axes.axline((1, 1), slope=1, color="grey", linewidth=0.6)
        axes.set(title="Accuracy by confidence", xlabel="mean confidence in the bin")
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return draw


def distances(moves: ShuttleAnalysis) -> Panel:
    def draw(axes: Axes) -> None:
        axes.bar(range(1, len(moves.distance_by_shuttle) + 1), moves.distance_by_shuttle)
        title = f"The reader's jumps: {moves.backward_ratio:.0%} go backward"
        axes.set(
            title=title, xlabel="first jump, second, and so on", ylabel=f"mean distance in {moves.unit}s"
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    return draw


def latencies(timed: ProfileReport) -> Panel:
    def draw(axes: Axes) -> None:
        for batch in timed.batches:
            axes.plot(batch.percentiles_ms, np.arange(1, 101) / 100, label=f"batch {batch.batch_size}")
        axes.set(title="Latency of a call", xlabel="ms", ylabel="calls at least this fast")
        _logarithmic(axes)
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return draw


def time_by_part(timed: ProfileReport) -> Panel:
    def draw(axes: Axes) -> None:
        names, left = [f"batch {batch.batch_size}" for batch in timed.batches], np.zeros(len(timed.batches))
        for part in timed.batches[0].split_ms:
            widths = np.array([batch.split_ms.get(part, 0) * 1000 for batch in timed.batches])
            axes.barh(names, widths, left=left, label=part)
            left += widths
        axes.set(title="Where the time goes", xlabel="µs a text")

    return draw


def hidden_map(name: str, layer: np.ndarray, outcomes: np.ndarray) -> Panel:
    def draw(axes: Axes) -> None:
        with needs_extra("tools"):
            from sklearn.manifold import TSNE

        places = TSNE(perplexity=min(30, len(layer) / 4), init="random", random_state=0).fit_transform(layer)
        for index, (outcome, colour) in enumerate(zip(OUTCOMES, _OUTCOME_COLOURS, strict=True)):
            axes.scatter(
                places[outcomes == index, 0], places[outcomes == index, 1], s=6, color=colour, label=outcome
            )
        axes.set(title=f"t-SNE of the {name}'s hidden layer", xticks=[], yticks=[])

    return draw


def panels_for(routing: RoutingAnalysis | None, moves: ShuttleAnalysis | None) -> list[Panel]:
    panels = [frontier(routing), strategies(routing), confidence(routing)] if routing else []
    return panels + ([distances(moves)] if moves else [])
