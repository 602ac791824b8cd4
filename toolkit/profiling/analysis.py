"""`analyse`: both papers' analyses of one bundle, as data and as plots."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolkit.data.examples import Examples
from toolkit.data.outputs import GENERATOR, check_output, has_generator_tag
from toolkit.evaluation.shuttles import ShuttleAnalysis, analyse_shuttles
from toolkit.profiling.coverage import CoverageAnalysis, analyse_coverage
from toolkit.profiling.routing import RoutingAnalysis, analyse_routing, outcomes
from toolkit.runtime import Classifier, InputError
from toolkit.runtime.bundle.atomic import atomic_file

_MAPPED_TEXTS = 1500
_FEWEST_MAPPED = 10
_TAG_FIELDS = {"png": "Software", "svg": "Creator", "pdf": "Creator"}


@dataclass(frozen=True)
class Analysis:
    backend: str
    rows: int
    shuttles: ShuttleAnalysis | None  # None if the reader reads everything
    routing: RoutingAnalysis | None  # None without a gate, a reader or labels
    coverage: CoverageAnalysis | None = None  # None without labels, and for cloze


def hidden_layers(classifier: Classifier, examples: Examples) -> dict[str, np.ndarray]:
    """Each text's last hidden layer in every network that has one; the n-gram gate is linear and has none."""
    stages, spec = classifier.stages, classifier.bundle.manifest.required_reader()
    layers: dict[str, list[np.ndarray]] = {}
    for part in classifier.batches(examples.items):
        assert stages.gate is not None
        batch, gate = stages.reader.encode(part), stages.gate.run_graph(stages.gate.graph_inputs(part))
        state = stages.reader.read(batch, with_state=True).state
        assert state is not None
        found = {"gate": gate.get("hidden"), "decision network": gate.get("decision_hidden")}
        found["reader"] = state.reshape(batch.rows, 2 * spec.layers, -1)[:, -2, : spec.hidden]
        for name, layer in found.items():
            if layer is not None:
                layers.setdefault(name, []).append(layer)
    return {name: np.vstack(parts).astype(np.float32) for name, parts in layers.items()}


def _draw(path: Path, classifier: Classifier, examples: Examples, analysis: Analysis) -> None:
    from toolkit.pages.charts import sheet
    from toolkit.profiling import plots

    panels = plots.panels_for(analysis.routing, analysis.shuttles)
    panels += [plots.coverage(analysis.coverage)] if analysis.coverage else []
    if analysis.routing and len(examples) >= _FEWEST_MAPPED:
        mapped = examples.take(range(min(len(examples), _MAPPED_TEXTS)))
        found = (classifier.predict_batch(mapped.items, stage) for stage in ("gate", "reader"))
        kinds = outcomes(*map(mapped.right, found))
        panels += [
            plots.hidden_map(name, layer, kinds) for name, layer in hidden_layers(classifier, mapped).items()
        ]
    kind = path.suffix[1:].lower()
    with atomic_file(path) as draft:
        sheet(panels).savefig(draft, format=kind, metadata={_TAG_FIELDS[kind]: GENERATOR})


def analyse(
    classifier: Classifier,
    examples: Examples,
    *,
    batch_size: int = 1,
    plots: str | Path | None = None,
    force: bool = False,
) -> Analysis:
    """`plots` names a PNG, SVG or PDF file to draw in. `force` lets it replace one that we did not draw."""
    if plots is not None:
        if Path(plots).suffix[1:].lower() not in _TAG_FIELDS:
            raise InputError(f"--plots must end in .png, .svg or .pdf, unlike {plots}.")
        check_output(plots, [examples.source, classifier.path], has_generator_tag, force)
    manifest = classifier.bundle.manifest
    analysis = Analysis(
        backend=classifier.backend.name,
        rows=len(examples),
        shuttles=analyse_shuttles(classifier, examples.items)
        if manifest.reader and manifest.reader.head
        else None,
        routing=analyse_routing(classifier, examples, batch_size)
        if manifest.gate and manifest.reader and examples.labels
        else None,
        coverage=analyse_coverage(classifier, examples) if examples.labels and manifest.labels else None,
    )
    if plots is not None:
        if not (analysis.shuttles or analysis.routing or analysis.coverage):
            raise InputError("There is nothing to plot: that takes a reader that shuttles, or labelled rows.")
        _draw(Path(plots), classifier, examples, analysis)
    return analysis
