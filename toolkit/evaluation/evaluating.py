"""`eval`: a bundle's answers on labelled rows, summed up."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from toolkit.data.examples import Examples, Source, file_of, read_examples
from toolkit.data.outputs import check_output, has_generator_tag, has_results
from toolkit.data.results import check_results_name
from toolkit.data.seen import were_seen
from toolkit.data.source import LabelColumn
from toolkit.evaluation import metrics
from toolkit.evaluation.intervals import interval
from toolkit.evaluation.metrics import EvalReport
from toolkit.evaluation.mistakes import write_mistakes, wrong_rows
from toolkit.runtime import Classifier, InputError, Prediction
from toolkit.runtime.progress import Progress


def summarise(
    classifier: Classifier, examples: Examples, predictions: Sequence[Prediction], stage: str
) -> EvalReport:
    manifest, rows = classifier.bundle.manifest, len(examples)
    truth, given, right = examples.label_sets(), [p.labels for p in predictions], examples.right(predictions)
    found = metrics.answers_in(predictions, manifest.multi_label)
    confidence = np.array([p.confidence for p in predictions])
    likeliest_right = np.array([p.label in own for p, own in zip(predictions, truth, strict=True)])
    calibration_error, calibration_interval = metrics.calibration_error(confidence, likeliest_right)
    reasons, labels_given = Counter(str(p.reason) for p in predictions if p.reason), sum(map(len, given))
    accuracy, coverage = float(right.mean()), 1 - reasons.total() / rows
    precision = metrics.hits(truth, given) / labels_given if labels_given else None
    unknown, seen = examples.unknown_labels(classifier.labels), were_seen(examples, classifier)
    per_class = metrics.class_figures([*classifier.labels, *unknown], truth, found)
    macro_interval, micro_interval = metrics.f1_intervals(truth, found) if per_class else (None, None)
    sizes = [figures.rows for figures in per_class.values() if figures.rows]
    return EvalReport(
        backend=classifier.backend.name,
        stage=stage,
        rows=rows,
        multi_label=manifest.multi_label,
        accuracy=accuracy,
        accuracy_interval=interval(accuracy, rows),
        macro_f1=metrics.macro_f1(per_class),
        macro_f1_interval=macro_interval,
        micro_f1=metrics.micro_f1(truth, found),
        micro_f1_interval=(manifest.multi_label and micro_interval) or interval(accuracy, rows),
        coverage=coverage,
        coverage_interval=interval(coverage, rows),
        precision=precision,
        precision_interval=None if precision is None else interval(precision, labels_given),
        abstained=dict(reasons),
        skewed=metrics.is_skewed(sizes) or metrics.is_skewed(manifest.class_shares),
        calibration_error=calibration_error,
        calibration_error_interval=calibration_interval,
        reliability=metrics.confidence_bins(confidence, likeliest_right),
        read_fraction=metrics.read_fraction(predictions),
        stage_share=metrics.stage_share(classifier, predictions),
        per_class=per_class,
        confusions=metrics.confusions(truth, found) if per_class else [],
        unknown_labels={label: per_class[label].rows for label in unknown},
        training_rows=None if seen is None else int(seen.sum()),
    )


def evaluate(
    classifier: Classifier,
    data: Source,
    *,
    stage: str = "cascade",
    text_columns: Sequence[str] = (),
    label_column: LabelColumn = None,
    errors: str | Path | None = None,
    report: str | Path | None = None,
    samples: int = 0,
    force: bool = False,
    progress: Progress | None = None,
) -> EvalReport:
    """Score the cascade, or one stage, on labelled rows.

    `errors` names a file for the wrong rows, and `report` one for an HTML page, which shows `samples` of them.
    """
    classifier.predict_batch([], stage)  # an unknown stage is told before the data is read
    inputs = [file_of(data), classifier.path]
    if errors is not None:
        check_results_name(errors)
        check_output(errors, inputs, has_results, force)
    if report is not None:
        check_output(report, inputs, has_generator_tag, force)
    if errors and report and Path(errors).resolve() == Path(report).resolve():
        raise InputError("--errors and --report name the same file.")
    examples = read_examples(data, classifier.bundle.manifest, text_columns, label_column, progress=progress)
    predictions = metrics.predict_all(classifier, examples.items, stage, progress)
    summary = summarise(classifier, examples, predictions, stage)
    wrong = wrong_rows(examples, predictions) if errors or samples else []
    if errors is not None:
        write_mistakes(errors, examples, predictions, wrong)
    if report is not None:
        from toolkit.evaluation.page import write_report

        shown = wrong[:samples]
        write_report(report, summary, examples.take(shown), [predictions[row] for row in shown])
    return summary
